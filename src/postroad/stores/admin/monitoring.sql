-- name: counters_by_minute
-- Without the casts, PostgreSQL would return decimals.
select minute, cast(sum(handled) as bigint), cast(sum(filtered) as bigint), cast(sum(failed) as bigint),
    cast(sum(dead) as bigint), sum(seconds)
from postroad.statistics where subscription = :id and minute >= :first group by minute;

-- name: counters_since
select cast(coalesce(sum(handled), 0) as bigint), cast(coalesce(sum(failed), 0) as bigint) from postroad.statistics
where subscription = :id and minute >= :minute and (minute > :minute or second >= :second);

-- name: counters_by_subscription
select subscription, cast(sum(handled) as bigint), cast(sum(filtered) as bigint), cast(sum(failed) as bigint),
    cast(sum(dead) as bigint), sum(seconds)
from postroad.statistics group by subscription;

-- name: lag_samples
select minute, subscription, seconds from postroad.lag where minute >= :first;

-- name: recent_sends
select distinct sender, channel, coalesce(headers like :reply, false)
from (select sender, channel, headers from postroad.message order by seq desc limit :limit) newest
where sender is not null;

-- name: workers
select id, bus, host, pid, started_at from postroad.worker order by bus, started_at;

-- name: excluded
select id, bus, excluded from postroad.worker;

-- name: running_by_worker
select worker, count(*) from postroad.running group by worker;

-- name: health
select worker, name, problem, since from postroad.health order by name;
