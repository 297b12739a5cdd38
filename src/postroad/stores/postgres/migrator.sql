-- name: lift_timeouts
select set_config(name, '0', true) from pg_settings
where name = any (array['statement_timeout', 'lock_timeout', 'transaction_timeout']);

-- name: set_timeout
select set_config('statement_timeout', :timeout, true);

-- name: lock_setup
select pg_advisory_xact_lock(x'706f7374'::integer, 0);

-- name: identify_rows
-- A publication FOR ALL TABLES lets a table without a primary key be updated only after this.
alter table postroad.store replica identity full;

-- name: set_version
update postroad.store set version = {version};

-- name: require_version
do $$ begin
    if (select version from postroad.store) <> {version} then
        raise exception 'this script is for a store of format {version}: run `postroad migrate --sql` again';
    end if;
end $$;

-- name: may_create
select current_user, current_database(), coalesce(
    has_schema_privilege(to_regnamespace('postroad'), 'create'), has_database_privilege(current_database(), 'create')
);

-- name: owner
select pg_get_userbyid(relowner), pg_has_role(relowner, 'member') from pg_class
where relnamespace = 'postroad'::regnamespace and relname = 'store';

-- name: become_owner
-- The new tables must have the same owner as the old, even if an administrator migrates.
select set_config('role', pg_get_userbyid(relowner), true) from pg_class where oid = 'postroad.store'::regclass;

-- name: lock_claims
select pg_advisory_xact_lock(x'706f7374'::integer, id) from postroad.subscription order by id;

-- name: is_running
select 1 from postroad.delivery
where claim is not null and worker in (select id from postroad.worker where seen_at > postroad.now() - :lease) limit 1;

-- name: lock_statement
-- A send takes `channel` and then `message`, so in this order a waiting sender holds nothing that comes later.
-- `store` stays readable, for other processes that are starting.
select 'lock table ' || string_agg(
    format('postroad.%I', tablename), ', ' order by tablename <> 'channel', tablename <> 'message', tablename
)
from pg_tables where schemaname = 'postroad' and tablename <> 'store';

-- name: lock_holders
-- A vacuum is left out, as it gives way only to a lock request.
select distinct l.virtualtransaction,
    coalesce('server process ' || l.pid, 'a prepared transaction') || coalesce(' (' || nullif(a.application_name, '') || ')', '')
from pg_locks l join pg_class c on c.oid = l.relation left join pg_stat_activity a on a.pid = l.pid
where l.database = (select oid from pg_database where datname = current_database()) and l.granted
    and c.relnamespace = 'postroad'::regnamespace and c.relkind = 'r' and c.relname <> 'store'
    and l.mode <> 'ShareUpdateExclusiveLock';

-- name: save_privileges
select set_config('postroad.privileges', json_agg(each)::text, true) is not null as saved from (
    select oid as id, relname as name, false as is_routine, (aclexplode(coalesce(relacl, acldefault('r', relowner)))).*
    from pg_class where relnamespace = 'postroad'::regnamespace
    union all
    select oid, proname, true, (aclexplode(coalesce(proacl, acldefault('f', proowner)))).*
    from pg_proc where pronamespace = 'postroad'::regnamespace
) as each;

-- name: grants
-- The statements that let each role do with the migrated store what its privileges let it do before.
with old as (
    select *, case when grantee = 0 then 'public' else grantee::regrole::text end as role,
        case when is_grantable then ' with grant option' end as option
    from json_to_recordset(current_setting('postroad.privileges')::json)
        as (id oid, name text, is_routine boolean, grantee oid, privilege_type text, is_grantable boolean)
), new_routine as (
    select oid::regprocedure as routine, proname in (select name from old where is_routine) as is_replacement, proname
    from pg_proc where pronamespace = 'postroad'::regnamespace and oid not in (select id from old where is_routine)
)
select statement from (
    select 1, format('revoke all on routine %s from public', routine) from new_routine
    union
    -- A routine runs with its caller's privileges, so a new helper can be open to all who may call any.
    select 2, format('grant execute on routine %s to %s%s', routine, role, option)
    from new_routine join old on is_routine and (name = proname or not is_replacement)
    where not (proname = 'send' and grantee = 0)
    union
    -- The exception is `send`, which now has its owner's privileges. It is for those who could store a message.
    select 2, format('grant execute on routine %s to %s', routine, role)
    from new_routine join old on name = 'message' and privilege_type = 'INSERT'
    where proname = 'send' and exists (select from old where name = 'send' and grantee = 0)
    union
    -- New tables and views follow `delivery`. A sender, which deletes nothing, writes to just two of them.
    select 2, format('grant %s on %s to %s%s', privilege_type, c.oid::regclass, role, option)
    from pg_class c join old on name = 'delivery' and not is_routine
    where relnamespace = 'postroad'::regnamespace and relkind = any (array['r', 'v'])
        and c.oid not in (select id from old where not is_routine)
        and (
            privilege_type = 'SELECT' or relname = any (array['queue_change', 'correlated'])
            or grantee in (select grantee from old where name = 'delivery' and privilege_type = 'DELETE')
        )
    union
    -- A claim reads the sequence's last value.
    select 2, format('grant select on postroad.seq to %s', role) from old where name = 'seq' and privilege_type = 'USAGE'
    union all
    -- A worker moves the sequence on for a replay from a broker.
    select 2, format('grant update on postroad.seq to %s', role) from old where name = 'delivery' and privilege_type = 'DELETE'
) as each (step, statement)
order by step;

-- name: execute_each
do $each$ declare granting text; begin
for granting in
{query}
loop execute granting; end loop;
end $each$;
