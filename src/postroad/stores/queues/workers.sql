-- name: register
insert into postroad.worker (id, bus, host, pid, started_at, seen_at)
values (:id, :bus, :host, :pid, postroad.now(), postroad.now())
on conflict (id) do update set seen_at = excluded.seen_at;

-- name: known
select id from postroad.worker union select worker from postroad.delivery where claim is not null;

-- name: forget
delete from postroad.worker where id = :worker;

-- name: report_health
insert into postroad.health values (:worker, :name, :problem, postroad.now())
on conflict (worker, name) do update set problem = excluded.problem, since = excluded.since;

-- name: forget_health
delete from postroad.health where worker = :worker;

-- name: count_claimed
select count(*) from postroad.delivery where claim is not null and worker = :worker;

-- name: claims
select distinct claim from postroad.delivery where claim is not null and worker = :worker;

-- name: release
update postroad.delivery
set state = 'ready', holds = false, worker = null, claim = null,
    crash_count = crash_count + :crash_count, sole_crash_count = sole_crash_count + :sole_crash_count
where claim is not null and worker = :worker and claim in :claims
returning subscription, message, key;

-- name: record_failure
insert into postroad.failure (message, subscription, at, error)
values (:message, :subscription, postroad.now(), :error);

-- name: request_unblock
insert into postroad.note (subscription, keys) values (:subscription, :keys);

-- name: concurrency_overrides
select id, concurrency_override from postroad.subscription where concurrency_override is not null;
