-- Each `order by` before a `limit` leads the planner to the partial index for that state.

-- name: deliveries
select awaits, message, subscription, case when claim is null then state else 'running' end, attempts, due_at,
    reason, error, died_at, wait_until, waiting_since, key,
    case when awaits is not null and not revived then (select expires_at from postroad.message where seq = d.message) end
from postroad.delivery d where message in :messages order by message, subscription;

-- name: has_queued
select 1 where exists (select 1 from postroad.delivery where subscription = :id and state = 'ready')
    or exists (select 1 from postroad.delivery where subscription = :id and state = 'held')
    or exists (select 1 from postroad.delivery where subscription = :id and holds);

-- name: ready
select 1 from postroad.delivery where subscription = :id and state = 'ready' and claim is null
    and position >= (select oldest from postroad.queue where subscription = :id)
order by position limit :limit;

-- name: held
select 1 from postroad.delivery where subscription = :id and state = 'held' and claim is null order by key limit :limit;

-- name: running
select 1 from postroad.running where subscription = :id limit :limit;

-- name: dead
select 1 from postroad.delivery where subscription = :id and state = 'dead' order by reason, position limit :limit;

-- name: count_timed
select state, count(*) from (
    select state from postroad.delivery where subscription = :id and due_at is not null order by due_at limit :limit
) as timed group by state;

-- name: count_waiting
-- A command without a handler belongs to subscription 0, and its wait is the name of its channel.
select subscription, case when subscription = 0 then awaits else '' end, state, count(*), min(message) from (
    select subscription, awaits, state, message from postroad.delivery where awaits is not null
    order by awaits limit :limit
) as awaiting group by 1, 2, 3;

-- name: wait_groups
select awaits, subscription, count(*), min(message), min(waiting_since), min(wait_until) from (
    select awaits, subscription, state, message, waiting_since, wait_until from postroad.delivery
    where awaits is not null order by awaits limit :limit
) as awaiting where state = 'waiting' and subscription in :ids
group by awaits, subscription order by 3 desc, 4 limit :max_groups;

-- name: waiting
select awaits, message, subscription from postroad.delivery
where awaits is not null and awaits >= :wait and (awaits, message, subscription) > (:wait, :message, :subscription)
    and (not :is_one_wait or awaits = :wait) and state || '' = 'waiting' and subscription + 0 in :ids
order by awaits, message, subscription limit :limit;

-- name: next_wait
select awaits from postroad.delivery where awaits is not null and awaits > :after order by awaits limit 1;

-- name: waiting_for
select message from postroad.delivery where awaits in :waits and state || '' = 'waiting' limit :limit;

-- name: without_handler
select message from postroad.delivery where awaits in :channels and key || '' = :key limit :limit;

-- name: default_priority
select priority from postroad.channel where name = :channel;

-- name: blocking
select message from postroad.delivery where subscription = :id and key = :key and holds
union all
select message from postroad.running where subscription = :id and key = :key
limit :limit;

-- name: held_with_key
select message from postroad.delivery where subscription = :id and key = :key
    and is_indexed and state || '' in ('ready', 'held') and turn is null and claim is null
order by position, tiebreak limit :limit;

-- name: count_held_by_key
select key, count(*) from (
    select key from postroad.delivery where subscription = :id and state = 'held' and claim is null
    order by key limit :limit
) as held group by key;
