-- `|| ''` hides a column from the planner, so that it looks rows up by their primary key.

-- name: count_open
select subscription, label, count(*), postroad.now() - min(created_at) from (
    select subscription, label, created_at from postroad.state where label is not null
    order by label, created_at limit :limit
) as labelled group by subscription, label order by subscription, label;

-- name: oldest_open
select created_at, subscription, key, part, label from postroad.state
where label = :label and created_at >= :opened_at and subscription + 0 in :ids
    and (created_at, subscription, key) > (:opened_at, :subscription, :key)
order by created_at, subscription, key limit :limit;

-- name: open_with_key
select created_at, subscription, key, part, label from postroad.state
where subscription = :id and key = :key and label || '' <> '';

-- name: value
select value from postroad.state where subscription = :id and key = :key and part = :part;

-- name: named_parts
select part, value from postroad.state where subscription = :id and key = :key and part in :parts;

-- name: parts_between
select part, value from postroad.state where subscription = :id and key = :key and part >= :low and part < :high;

-- name: sent_by
select seq, id, type from postroad.message where id in :ids and sender + 0 = :subscription order by seq + 0;

-- name: results
select seq, cause from postroad.message where cause is not null and cause in :causes and sender + 0 = :subscription;

-- name: groups_of_timers
select m.id, s.key, s.value from postroad.message m
join postroad.state s on s.subscription = :id and s.key = m.key and s.part = :part
where m.seq in :messages and m.type || '' = :timer_type and s.label || '' = 'group';

-- name: delete
delete from postroad.state where subscription = :id and key = :key;

-- name: set_expiring
insert into postroad.state (subscription, key, part, value, created_at, expires_at)
select s.id, :key, :part, :value, postroad.now(), postroad.now() + b.retention
from postroad.subscription s join postroad.bus b on b.name = s.bus where s.id = :id
on conflict (subscription, key, part) do update set value = excluded.value, expires_at = excluded.expires_at;

-- name: is_key_running
select 1 from postroad.running where subscription = :subscription and key = :key limit 1;

-- name: delete_parts
delete from postroad.state where subscription = :subscription and key = :key and part in :parts;

-- name: update_part
update postroad.state set value = :value where subscription = :subscription and key = :key and part = :part;

-- name: wake
update postroad.delivery set state = 'ready', turn = position, holds = false, awaits = null, due_at = null
where awaits = :wait and state || '' = 'waiting' returning message, key;
