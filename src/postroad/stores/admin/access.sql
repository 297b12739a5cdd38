-- name: now
select postroad.now();

-- name: force_index_scans
-- PostgreSQL only. A queue changes too fast for its statistics to be right, and with wrong ones the planner
-- would sort a whole backlog to find the first few rows.
select set_config(name, 'off', true)
from unnest(array['enable_seqscan', 'enable_bitmapscan', 'enable_sort', 'jit']) as name;
