-- name: exists
select 1 from pg_catalog.pg_tables where schemaname = 'postroad' and tablename = 'store';

-- name: version
select version from postroad.store;

-- name: store_id
select postroad.store_id();

-- name: lock_setup
select pg_advisory_xact_lock(x'706f7374'::integer, 0);

-- name: bloated
-- A vacuum is wasted while a transaction from before the last one is still open.
select relname from pg_stat_user_tables
where case when current_setting('server_version_num')::integer >= 170000 then has_table_privilege(relid, 'maintain')
        else (select pg_has_role(relowner, 'usage') from pg_class where oid = relid) end
    and schemaname = 'postroad' and relname in ('delivery', 'queue_change') and n_dead_tup > 20000 + n_live_tup / 5
    and coalesce(last_vacuum, '-infinity') < now() - interval '5 seconds'
    and not exists (
        select from pg_stat_activity
        where datname = current_database() and backend_xmin is not null and xact_start < last_vacuum
    );

-- The rest run through any driver, so they take their parameters by position.

-- name: has_function
select 1 where to_regprocedure(%s::text) is not null;

-- name: shadows
select current_user = 'postroad' and current_setting('search_path') ~ '^ *"[$]user"';

-- name: enqueue
select postroad.enqueue(%s::text, %s::integer);

-- name: with_id
select seq, id, channel, type, kind, source, scope, key, version, headers, correlation_id, hops, tenant, priority
from postroad.message where id = %s::text;

-- name: withdraw
select postroad.withdraw(%s::text, %s::text);

-- name: with_work
select * from postroad.with_work(%s::text::integer[]);

-- name: claim
select * from postroad.claim(%s, %s, %s, %s, %s, %s, %s, %s, %s, %s);

-- name: read_state
select * from postroad.read_state(%s, %s);

-- name: settle
select 1 from postroad.settle(
    %s::integer, %s::bigint, %s::text::bigint[], %s::text::bigint[], %s::text::bigint[], %s::text, %s::text,
    %s::bigint, %s::text, %s::text, %s::text
);
