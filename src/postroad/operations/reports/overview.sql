-- name: routes
select subscription, topic, role from postroad.route order by subscription, topic;

-- name: channels
select name, kind, type from postroad.channel;

-- name: tallies
select minute, handled, filtered, failed, dead, seconds from postroad.tally
where subscription = :id and minute >= :first;

-- name: lags
select minute, subscription, seconds from postroad.lag where minute >= :first;

-- name: totals
select subscription, sum(handled), sum(filtered), sum(failed), sum(dead), sum(seconds)
from postroad.tally group by subscription;

-- name: workers
select id, bus, host, pid, started_at from postroad.worker order by bus, started_at;

-- name: running
select worker, count(*) from postroad.delivery where claim is not null group by worker;

-- name: health
select worker, name, problem, since from postroad.health order by name;
