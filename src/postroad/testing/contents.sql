-- name: sent
-- A conflict is kept under a scope that starts with a space.
select channel, version, body from postroad.message
where type = :type and scope not like ' %' order by seq;

-- name: as_sent
select id, channel, type, kind, source, scope, key, version, body, content_type from postroad.message where seq = :seq;

-- name: unfinished
select m.type, m.version, m.body, d.due_at, m.id, m.channel, s.name, d.state, d.attempts, d.reason, d.error
from postroad.delivery d join postroad.message m on m.seq = d.message
left join postroad.subscription s on s.id = d.subscription
order by d.message, d.subscription;

-- name: next_moment
select min(moment) from (
    select min(due_at) as moment from postroad.delivery where subscription in :ids and due_at > postroad.now()
    union all
    select next_run_at from postroad.subscription s
    where id in :ids and next_run_at > postroad.now()
        and exists (select 1 from postroad.delivery where subscription = s.id and state = 'ready')
) as moments;

-- name: tables_sqlite
select substr(name, 10) from sqlite_master where type = 'table' and name glob 'postroad_*' and name <> 'postroad_store';

-- name: tables_postgresql
select tablename from pg_tables where schemaname = 'postroad' and tablename <> 'store';

-- name: census
select subscription, state, count(*) from postroad.delivery group by 1, 2
union all
select subscription, 'note', count(*) from postroad.note group by 1
order by 1, 2;
