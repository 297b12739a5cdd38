-- `subscription` and `state` are hidden from the planner, so that it goes by the message.

-- name: revive
-- It keeps its position, and so goes before the messages that it held.
update postroad.delivery set
    state = case when subscription = 0 then 'waiting' else 'ready' end,
    awaits = case when subscription = 0 then awaits end,
    holds = false, revived = true, announced = false, attempts = 0, suspicion = 0, crashes = 0, interruptions = 0,
    due_at = null, waiting_since = null, wait_until = null, reason = null, error = null, died_at = null
where message in :messages and subscription + 0 = :subscription and state || '' = 'dead'
returning message, key;

-- name: discard
delete from postroad.delivery
where message in :messages and subscription + 0 = :subscription and state || '' = 'dead'
returning message, key;

-- name: timed_groups
select m.id, s.key, s.value from postroad.message m
join postroad.state s on s.subscription = :subscription and s.key = m.key and s.part = :open
where m.seq in :messages and m.type || '' = :timer and s.label || '' = 'group';

-- name: forget_group
delete from postroad.state where subscription = :subscription and key = :key;

-- name: close_group
insert into postroad.state (subscription, key, part, value, created_at, expires_at)
select s.id, :key, :closed, :value, postroad.now(), postroad.now() + b.retention
from postroad.subscription s join postroad.bus b on b.name = s.bus where s.id = :subscription;

-- name: progress
select message, subscription, state, attempts from postroad.delivery where message in :messages;
