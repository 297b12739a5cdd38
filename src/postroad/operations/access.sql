-- name: subscriptions
select id, bus, name, declaration, paused, concurrency, rate, concurrency_override, rate_override
from postroad.subscription order by bus, name;

-- name: now
select postroad.now();
