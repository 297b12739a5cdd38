-- name: register
insert into postroad.worker (id, bus, host, pid, started_at, seen_at, format)
values (:id, :bus, :host, :pid, postroad.now(), postroad.now(), 2)
on conflict (id) do update set seen_at = excluded.seen_at;

-- name: exclude
update postroad.worker set excluded = :names where id = :worker;

-- name: known
select id from postroad.worker union select worker from postroad.running;

-- name: forget
delete from postroad.worker where id = :worker;

-- name: report_health
insert into postroad.health values (:worker, :name, :problem, postroad.now())
on conflict (worker, name) do update set problem = excluded.problem, since = excluded.since;

-- name: forget_health
delete from postroad.health where worker = :worker;

-- name: count_claimed
select count(*) from postroad.running where worker = :worker;

-- name: claims
select distinct claim from postroad.running where worker = :worker;

-- name: release
update postroad.delivery
set state = 'ready', turn = coalesce(turn, position), worker = null, claim = null,
    crash_count = crash_count + :crash_count, sole_crash_count = sole_crash_count + :sole_crash_count
where message in (select message from postroad.running where worker = :worker and claim in :claims)
    and worker = :worker and claim in :claims
returning subscription, message, key;

-- name: record_in_doubt
-- The broker counts as one more recipient, which has begun. So it is too late to cancel these messages.
update postroad.delivery set recipients = recipients + 1
where message in :messages and subscription + 0 = :subscription
    and exists (select 1 from postroad.route where subscription = :subscription and role = 'relay');

-- name: remove_cancelled
delete from postroad.delivery where message in :messages and is_cancelled and claim is null
returning message, subscription;

-- name: record_cancelled
insert into postroad.outcome (message, subscription, at, outcome)
values (:message, :subscription, postroad.now(), 'cancelled') on conflict do nothing;

-- name: cancelled
select subscription, message from postroad.delivery where message in :messages and is_cancelled;

-- name: record_failure
insert into postroad.failure (message, subscription, at, error)
values (:message, :subscription, postroad.now(), :error);

-- name: concurrency_overrides
select id, concurrency_override from postroad.subscription where concurrency_override is not null;
