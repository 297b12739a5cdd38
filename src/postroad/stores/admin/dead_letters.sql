-- `subscription + 0` and `state || ''` hide those columns from the planner, so that it looks letters up by
-- message and does not scan all the dead letters.

-- name: next_reason
select reason from postroad.delivery where subscription = :id and state = 'dead' and reason > :after
order by reason limit 1;

-- name: oldest
select position, tiebreak, subscription, message, reason, error, attempts, key, died_at, holds from postroad.delivery
where subscription = :id and state = 'dead' and reason = :reason and (position, tiebreak) > (:position, :tiebreak)
order by position, tiebreak limit :limit;

-- name: newest
select position, tiebreak, subscription, message, reason, error, attempts, key, died_at, holds from postroad.delivery
where subscription = :id and state = 'dead' and reason = :reason and (position, tiebreak) < (:position, :tiebreak)
order by position desc, tiebreak desc limit :limit;

-- name: of_messages
select position, tiebreak, subscription, message, reason, error, attempts, key, died_at, holds from postroad.delivery
where message in :messages and state || '' = 'dead' order by position, tiebreak, subscription;

-- name: retry
-- The letter keeps its position, and so runs before the messages that it blocked.
update postroad.delivery set
    state = case when subscription = 0 then 'waiting' else 'ready' end,
    turn = case when subscription <> 0 then position end,
    awaits = case when subscription = 0 then awaits end,
    holds = false, revived = true, announced = false, attempts = 0, crash_count = 0, sole_crash_count = 0, interruptions = 0,
    due_at = null, waiting_since = null, wait_until = null, reason = null, error = null, died_at = null
where message in :messages and subscription + 0 = :subscription and state || '' = 'dead'
returning message, key;

-- name: discard
delete from postroad.delivery
where message in :messages and subscription + 0 = :subscription and state || '' = 'dead'
returning message, key, reason, attempts, recipients;

-- name: take_back
update postroad.delivery set subscription = detour, detour = null
where message in :messages and subscription + 0 = :subscription and state || '' = 'dead' and detour <> subscription
returning message, key, subscription;

-- name: move_failures
update postroad.failure set subscription = :owner where message = :message and subscription = :subscription;

-- name: record_outcome
insert into postroad.outcome (message, subscription, at, outcome, reason, attempts, recipients)
select seq, :subscription, postroad.now(), :outcome, :reason, :attempts, :recipients
from postroad.message where seq in :messages
on conflict (message, subscription) do update set
    at = excluded.at, outcome = excluded.outcome, reason = excluded.reason, attempts = excluded.attempts,
    recipients = excluded.recipients;

-- name: keep_errors
insert into postroad.failure (message, subscription, at, error)
select message, subscription, died_at, error from postroad.delivery d
where message in :messages and subscription + 0 = :subscription and state || '' = 'dead' and error is not null
    and not exists (select 1 from postroad.failure f where f.message = d.message and f.subscription = d.subscription);

-- name: discarded
-- Format 1 did not keep the reason.
select o.message, o.subscription, coalesce(o.reason, 'failed'), coalesce(o.attempts, 0), coalesce(o.recipients, 1), coalesce((
    select f.error from postroad.failure f where f.message = o.message and f.subscription = o.subscription
    order by f.id desc limit 1
), 'it was discarded')
from postroad.outcome o where o.message in :messages and o.outcome = 'discarded' order by o.message, o.subscription;

-- name: forget_discard
delete from postroad.outcome where message = :message and subscription = :subscription and outcome = 'discarded'
returning 1;

-- name: replace_message
update postroad.delivery set message = :message, size = :size, key = :key, holds = :holds,
    tenant = (select coalesce(tenant, '') from postroad.message where seq = :message)
where message = :old_message and subscription + 0 = :subscription and state || '' = 'dead' returning 1;

-- name: add
-- The letter does not block its key, because later messages of that key have already been free to run.
insert into postroad.delivery (
    message, subscription, position, size, tenant, priority, attempts, announced, state, key, awaits, reason, error, died_at,
    recipients, detour
)
select seq, :subscription, seq, coalesce(length(body), 0), coalesce(tenant, ''), priority, :attempts, true, 'dead',
    case when :rekeys then '' else key end, case when :subscription = 0 then channel end, :reason, :error, :died_at,
    :recipients, case when scope like ' %detour %' then :subscription end  -- It has passed a detour's filter already.
from postroad.message where seq = :message;
