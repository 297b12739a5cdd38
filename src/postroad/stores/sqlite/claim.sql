-- name: with_work
select s.id from json_each(:ids) as listed cross join postroad_subscription s on s.id = listed.value
where exists (select 1 from postroad_note where subscription = s.id)
    or not s.paused and s.next_run_at < :now + 0.2 and exists (
        select 1 from postroad_delivery indexed by postroad_delivery_ready where subscription = s.id and state = 'ready'
    )
    or exists (
        select 1 from postroad_delivery indexed by postroad_delivery_due where subscription = s.id and due_at <= :now
    )
    or exists (
        select 1 from postroad_adopter r cross join postroad_delivery indexed by postroad_delivery_awaiting
        on awaits = r.topic where r.subscription = s.id
    );

-- name: unadopted
select message, r.rekeys from postroad_adopter r cross join postroad_delivery indexed by postroad_delivery_awaiting
on awaits = r.topic where r.subscription = ? limit ?;

-- name: adopt
update postroad_delivery set
    subscription = ?1,
    awaits = null,
    key = case when ?3 and not holds then '' else key end,
    state = case when state = 'dead' then state when due_at is null then 'ready' else 'scheduled' end
where message = ?2 and subscription = 0;

-- name: take_unblocks
delete from postroad_note where subscription = ? returning keys, handled_types, tally;

-- name: anyone_waits
-- A `MessageWait` is stored as a type, a space and a key, and `!` is the character after the space.
select 1 from json_each(?) as type cross join postroad_delivery indexed by postroad_delivery_awaiting
on awaits >= type.value || ' ' and awaits < type.value || '!' limit 1;

-- name: wake
update postroad_delivery indexed by postroad_delivery_awaiting set
    awaits = null,
    holds = holds and state <> 'waiting',
    due_at = case when state <> 'waiting' then due_at end,
    state = case when state = 'waiting' then 'ready' else state end
where awaits in (select type.value || ' ' || noted.value from json_each(?) as type, json_each(?) as noted)
returning subscription, key;

-- name: request_unblock
insert into postroad_note (subscription, keys) values (?, json_array(?));

-- name: add_statistics
insert into postroad_statistics as t values (:subscription, :minute, :handled, :filtered, :failed, :dead, :seconds)
on conflict (subscription, minute) do update set
    handled = t.handled + excluded.handled, filtered = t.filtered + excluded.filtered,
    failed = t.failed + excluded.failed, dead = t.dead + excluded.dead, seconds = t.seconds + excluded.seconds;

-- name: refund
update postroad_subscription set next_run_at = next_run_at - ? / rate where id = ? and rate is not null;

-- name: due
select message, state, position, key from postroad_delivery indexed by postroad_delivery_due
where subscription = ? and due_at <= ? order by due_at, position limit 1000;

-- name: promote
update postroad_delivery set state = 'ready', holds = false, due_at = null, position = ?
where message = ? and subscription = ?;

-- name: obstacles
select
    exists (
        select 1 from postroad_delivery indexed by postroad_delivery_held where subscription = ?1 and state = 'held'
    ),
    exists (select 1 from postroad_delivery indexed by postroad_delivery_holding where subscription = ?1 and holds);

-- name: releasable
select value from json_each(?2) as freed
where exists (
    select 1 from postroad_delivery indexed by postroad_delivery_held
    where subscription = ?1 and key = freed.value and state = 'held'
) and not exists (
    select 1 from postroad_delivery indexed by postroad_delivery_holding
    where subscription = ?1 and key = freed.value and holds
);

-- name: release
update postroad_delivery set state = 'ready' where subscription = ?1 and message in (
    select message from postroad_delivery indexed by postroad_delivery_held
    where subscription = ?1 and key = ?2 and state = 'held' order by position limit ?3
);

-- name: limits
select concurrency, rate, next_run_at from postroad_subscription where id = ?1 and not paused
    and not exists (
        select 1 from postroad_backlog_job
        where subscription = ?1 or channel in (select topic from postroad_route where subscription = ?1)
    );

-- name: count_running
select count(*) from (
    select distinct worker, claim from postroad_delivery indexed by postroad_delivery_running
    where subscription = ? and claim is not null
);

-- name: head_of_queue
select
    :any_obstacle and d.key is not null and (
        exists (
            select 1 from postroad_delivery indexed by postroad_delivery_holding
            where subscription = :subscription and key = d.key and holds
        ) or exists (
            select 1 from postroad_delivery indexed by postroad_delivery_held
            where subscription = :subscription and key = d.key and state = 'held' and position < d.position
        )
    ),
    d.message, d.key, d.size, d.crash_count
from postroad_delivery d indexed by postroad_delivery_ready
where d.subscription = :subscription and d.state = 'ready' order by d.position limit :length;

-- name: hold
update postroad_delivery set state = 'held' where subscription = ? and message in (select value from json_each(?));

-- name: run
update postroad_delivery set state = 'running', holds = key is not null, worker = ?, claim = ?
where subscription = ? and message in (select value from json_each(?));

-- name: spend_rate
update postroad_subscription set next_run_at = ? where id = ?;

-- name: deliveries
select d.position, d.message, d.claim, d.key, d.attempts, d.crash_count, d.sole_crash_count,
    d.interruptions, d.awaits as encoded_wait, d.waiting_since, d.wait_until, ?3 as claimed_at,
    m.id, m.channel, m.type, m.source, m.key as message_key, m.version, m.body, m.content_type,
    m.headers as encoded_headers, m.correlation_id, m.causation_id, case when d.revived then 0 else m.hops end as hops,
    m.accepted_at, case when not d.revived then m.expires_at end as expires_at, m.kind, m.tenant, m.priority
from json_each(?2) as listed
cross join postroad_delivery d on d.message = listed.value and d.subscription = ?1
cross join postroad_message m on m.seq = d.message;
