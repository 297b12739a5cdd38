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

-- name: progress
select message, subscription, state, attempts from postroad.delivery where message in :messages;
