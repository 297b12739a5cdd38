-- Each change applies only to a delivery that no worker has claimed. `+ 0` and `|| ''` hide a column from the
-- planner, so that it looks deliveries up by message.

-- name: make_due
update postroad.delivery set due_at = postroad.now()
where message = :message and subscription + 0 = :subscription and claim is null
    and state || '' in ('waiting', 'retrying', 'scheduled') and (due_at is null or due_at + 0 > postroad.now())
returning message, key;

-- name: give_up
-- A command without a handler keeps its wait, by which a later handler adopts it.
update postroad.delivery set
    state = 'dead', reason = :reason, error = :error, died_at = postroad.now(), holds = holds and :holds and key <> '',
    awaits = case when subscription = 0 then awaits end, due_at = null, waiting_since = null, wait_until = null
where message = :message and subscription + 0 = :subscription and claim is null
    and state || '' in ('waiting', 'retrying') and awaits || '' = :wait
returning message, key;

-- name: count_dead
insert into postroad.queue_change (subscription, statistics) values (:subscription, :statistics);

-- name: withdrawable_postgresql
select number from postroad.withdrawable(cast(:messages as bigint[]), :with_dead);

-- name: withdrawable_sqlite
select message from postroad.delivery
where message in :messages and +claim is null and (:with_dead or +state <> 'dead')
group by message having max(recipients) > 0
    and (sum(recipients > 0) >= max(recipients) or min(state = 'scheduled' and due_at > postroad.now()));

-- name: passed_on_with
select other.seq from postroad.message first join postroad.message other on other.cause = first.cause
where first.seq in :messages and first.scope like ' detour %'
    and first.id || '' = (select id from postroad.message where seq = first.cause)
    and other.sender = first.sender and other.scope like ' detour %';

-- name: remove
delete from postroad.delivery where message in :messages and claim is null
returning message, subscription, key, recipients;

-- name: record_outcome
insert into postroad.outcome (message, subscription, at, outcome, is_whole)
values (:message, :subscription, postroad.now(), :outcome, :is_whole)
on conflict (message, subscription) do update set at = excluded.at, outcome = excluded.outcome, is_whole = excluded.is_whole;
