-- name: unadopted
select message, r.rekeys from postroad_adopter r cross join postroad_delivery indexed by postroad_delivery_awaiting
on awaits = r.topic where r.subscription = :subscription limit :step;

-- name: adopt
update postroad_delivery set
    subscription = :subscription,
    awaits = null,
    key = case when :rekeys and not holds then '' else key end,
    state = case when state = 'dead' then state when due_at is null then 'ready' else 'scheduled' end,
    turn = case when state <> 'dead' and due_at is null then position end
where message = :message and subscription = 0;

-- name: take_changes
delete from postroad_queue_change
where rowid in (select rowid from postroad_queue_change where subscription = :subscription limit :step)
returning subqueues, messages, keys, handled_types, statistics;

-- name: anyone_waits
-- A `MessageWait` is stored as a type, a space and a key, and `!` is the character after the space.
select 1 from json_each(:types) as type cross join postroad_delivery indexed by postroad_delivery_awaiting
on awaits >= type.value || ' ' and awaits < type.value || '!' limit 1;

-- name: wake
update postroad_delivery indexed by postroad_delivery_awaiting set
    awaits = null,
    holds = holds and state <> 'waiting',
    due_at = case when state <> 'waiting' then due_at end,
    turn = case when state = 'waiting' then position else turn end,
    state = case when state = 'waiting' then 'ready' else state end
where awaits in (select type.value || ' ' || noted.value from json_each(:types) as type, json_each(:keys) as noted)
returning subscription, message, key;

-- name: record_change
insert into postroad_queue_change (subscription, messages, keys) values (?, json_array(?), json_array(?));

-- name: add_statistics
insert into postroad_statistics as t values (:subscription, :minute, :handled, :filtered, :failed, :dead, :seconds, 0, :second)
on conflict (subscription, minute, second, part) do update set
    handled = t.handled + excluded.handled, filtered = t.filtered + excluded.filtered,
    failed = t.failed + excluded.failed, dead = t.dead + excluded.dead, seconds = t.seconds + excluded.seconds;

-- name: due
select due_at, message, state = 'scheduled', position, tiebreak, key, awaits
from postroad_delivery indexed by postroad_delivery_due
where subscription = :subscription and due_at <= :now order by due_at, position limit :step;

-- name: fire
update postroad_delivery
set state = 'ready', holds = false, due_at = null, position = ?, tiebreak = ?, turn = ?, origin = ?
where message = ? and subscription = ?;

-- name: last_message
select coalesce(max(seq), 0) from postroad_message;

-- name: next_message
select seq, accepted_at from postroad_message where seq > :after order by seq limit 1;
