-- name: cutoff
-- Buses that share a store get the longest retention that any of them asks for.
select postroad.now() - max(retention) from postroad.bus;

-- name: next_messages
select seq, accepted_at from postroad.message where seq > :after order by seq limit :step;

-- name: delete_finished
delete from postroad.message as m
where seq > :after and seq <= :last and accepted_at < :cutoff
    and (kind <> 'event' or coalesce(due_at, 0) < :cutoff)  -- a delayed event may yet come back from a broker
    and not exists (select 1 from postroad.delivery d where d.message = m.seq)
    and not exists (select 1 from postroad.backlog_job j where j.verb = 'replay' and j.reached < m.seq)
    and not exists (select 1 from postroad.action a where a.original = m.seq)  -- an edited message stays as long as its edit
    and not exists (select 1 from postroad.outcome o where o.message = m.seq and o.outcome = 'discarded' and o.at >= :cutoff)
returning seq, correlation_id;

-- name: delete_failures
delete from postroad.failure where message in :messages;

-- name: delete_actions
delete from postroad.action where message in :messages;

-- name: delete_outcomes
delete from postroad.outcome where message in :messages;

-- name: index_effects
-- A conversation's first message led to these, and a cancellation must still find them.
insert into postroad.correlated select correlation_id, seq from postroad.message m
where cause in :messages and correlation_id is not null
    and (select count(*) from postroad.delivery d where d.message = m.seq) > 0
on conflict do nothing;

-- name: delete_correlated
delete from postroad.correlated as c where correlation_id in :ids and message > :after and message <= :last
    and (select seq from postroad.message where seq = c.message) is null;

-- name: old_updates
select 1 from postroad.conversation_update where at < :cutoff order by at limit 1;

-- name: delete_updates
delete from postroad.conversation_update where (correlation_id, number) in (
    select correlation_id, number from postroad.conversation_update where at < :cutoff order by at limit :step
);

-- name: expired_state
select 1 from postroad.state where expires_at < postroad.now() limit 1;

-- name: delete_state
delete from postroad.state where expires_at < postroad.now() and (subscription, key, part) in (
    select subscription, key, part from postroad.state where expires_at < postroad.now() limit :step
)
returning key, part, case when subscription = 0 then value end;

-- name: delete_tenant_rates
delete from postroad.tenant_rate where next_run_at < postroad.now() - 60;

-- name: delete_erased_blobs
-- No claim check of this store has had these.
delete from postroad.erased_blob where erased_at < :cutoff;

-- name: delete_console_state
delete from postroad.console_state where expires_at < postroad.now();

-- name: take_old_statistics
-- A minute's parts are added up once it is over, and minutes past the retention go to minute 0.
delete from postroad.statistics where minute > 0 and (minute < :cutoff / 60 or part + second > 0 and minute < (postroad.now() - 10) / 60 - 1)
returning subscription, case when minute < :cutoff / 60 then 0 else minute end, handled, filtered, failed, dead, seconds;

-- name: add_to_total
insert into postroad.statistics as t (subscription, minute, second, part, handled, filtered, failed, dead, seconds)
values (:subscription, :minute, 0, 0, :handled, :filtered, :failed, :dead, :seconds)
on conflict (subscription, minute, second, part) do update set
    handled = t.handled + excluded.handled, filtered = t.filtered + excluded.filtered,
    failed = t.failed + excluded.failed, dead = t.dead + excluded.dead, seconds = t.seconds + excluded.seconds;

-- name: tables_sqlite
select substr(name, 10) from sqlite_master where type = 'table' and name glob 'postroad_*' and name <> 'postroad_store';

-- name: tables_postgresql
select tablename from pg_tables where schemaname = 'postroad' and tablename <> 'store';
