-- `subscription + 0` hides that column from the planner, so that it looks deliveries up by message.

-- name: all
select subscription, via, exit from postroad.detour order by subscription;

-- name: add
insert into postroad.detour (subscription, via, exit, since)
values (:subscription, :via, :exit, (select coalesce(max(seq), 0) from postroad.message))
on conflict do nothing returning 1;

-- name: remove
delete from postroad.detour where subscription = :id returning via;

-- name: lock
-- So the detour cannot end while messages are on their way to the filter.
update postroad.detour set since = since where subscription = :id returning via, since;

-- name: drop_own_copies
-- A deploy may have subscribed the filter to the same events, and a queue has a message only once.
delete from postroad.delivery where message in :messages and subscription + 0 = :via and detour is null
returning message, key;

-- name: divert
update postroad.delivery as d set
    subscription = :via, detour = :id, state = 'ready', turn = position, origin = 0, is_indexed = true,
    priority = (select priority from postroad.message where seq = d.message),
    worker = null, claim = null, crash_count = 0, sole_crash_count = 0, interruptions = 0,
    awaits = null, waiting_since = null, wait_until = null
where message in :messages and subscription + 0 = :id and worker = :worker and claim + 0 = :claim and not is_cancelled
returning message, key, tenant;

-- name: record_outcome
-- The subscription handles only what the filter passes on, so no report may take the original for handled.
insert into postroad.outcome (message, subscription, at, outcome)
select seq, :id, postroad.now(), 'filtered' from postroad.message where seq in :messages
on conflict do nothing;

-- name: forget_outcome
delete from postroad.outcome where message in :messages and subscription = :id and outcome = 'filtered';

-- name: record_change
insert into postroad.queue_change (subscription, keys, statistics) values (:id, :keys, :statistics);

-- name: lent
select message from postroad.delivery where message > :after and subscription + 0 = :via and detour = :id
order by message limit :step;

-- name: take_back
-- A dead letter stays one, as the filter may have rejected it on purpose. The others start afresh.
update postroad.delivery as d set
    subscription = :id, detour = null, origin = 0, is_indexed = true,
    state = case when state in ('dead', 'scheduled') then state else 'ready' end,
    turn = case when state not in ('dead', 'scheduled') then position end,
    due_at = case when state = 'scheduled' then due_at end,
    holds = holds and state = 'dead',
    attempts = case when state = 'dead' then attempts else 0 end,
    error = case when state = 'dead' then error end,
    priority = (select priority from postroad.message where seq = d.message),
    worker = null, claim = null, crash_count = 0, sole_crash_count = 0, interruptions = 0,
    awaits = null, waiting_since = null, wait_until = null
where message in :messages and subscription + 0 = :via and detour = :id
returning message, key, state;
