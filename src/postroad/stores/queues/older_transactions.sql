-- name: with_snapshots
select l.virtualtransaction from pg_stat_activity a join pg_locks l on l.pid = a.pid and l.locktype = 'virtualxid'
where a.datname = current_database() and a.backend_xmin is not null and a.usesysid is not null
    and a.pid <> pg_backend_pid();

-- name: with_messages
select virtualtransaction, pid from pg_locks
where relation = 'postroad.message'::regclass and mode = 'RowExclusiveLock'
    and database = (select oid from pg_database where datname = current_database());

-- name: still_open
select distinct virtualtransaction, pid from pg_locks where virtualtransaction in :transactions;
