-- name: subscriptions
select id, bus, name, declaration, paused, concurrency, rate, concurrency_override, rate_override
from postroad.subscription order by bus, name;

-- name: now
select postroad.now();

-- name: follow_indexes
-- For PostgreSQL. A queue's statistics are always wrong, and with them it would sort a whole backlog
-- to find the first few rows.
select set_config(name, 'off', true)
from unnest(array['enable_seqscan', 'enable_bitmapscan', 'enable_sort', 'jit']) as name;
