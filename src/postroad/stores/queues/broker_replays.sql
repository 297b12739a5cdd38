-- name: next
select j.id, j.subscription, s.name, j.since, j.last
from postroad.backlog_job j join postroad.subscription s on s.id = j.subscription
where j.verb = 'from broker' and s.bus = :bus and :worker = (select min(id) from postroad.worker where bus = :bus)
    and not exists (select 1 from postroad.backlog_job e where e.subscription = j.subscription and e.id < j.id)
    and not exists (select 1 from postroad.running where subscription = j.subscription)
order by j.id limit 1;

-- name: lock_sequence
-- Of two that skip at once, the later could otherwise set the sequence back.
select pg_advisory_xact_lock(x'706f7377'::integer, 1);

-- name: skip_postgresql
select setval('postroad.seq', nextval('postroad.seq') + :count);

-- name: skip_sqlite
update postroad.store set last_number = last_number + :count returning last_number;

-- name: reserve
update postroad.backlog_job set reached = :reached, last = :last where id = :id and last is null;

-- name: unrelayed
select distinct m.channel from postroad.delivery d join postroad.message m on m.seq = d.message
where d.message <= :last and d.state <> 'scheduled' and m.kind = 'event'
    and d.subscription + 0 in (select subscription from postroad.route where role = 'relay');

-- name: lock
update postroad.backlog_job set reached = reached where id = :id returning reached, last;

-- name: stored
select id, channel, scope, seq, erased_at is not null or exists (
    select 1 from postroad.outcome o
    where o.message = m.seq and (is_whole or subscription = :subscription and outcome in ('cancelled', 'erased'))
)
from postroad.message m where id in :ids;

-- name: drop_queued
delete from postroad.delivery where message in :messages and subscription + 0 = :subscription returning message, key;

-- name: add_message
insert into postroad.message (
    seq, accepted_at, version, hops, id, channel, scope, source, type, kind, key, correlation_id, causation_id,
    content_type, headers, body, tenant, priority
) values (
    :number, postroad.now(), :version, :hops, :id, :channel, :scope, :source, :type, :kind, :key, :correlation_id,
    :causation_id, :content_type, :headers, :body, :tenant, :priority
);

-- name: deliver
insert into postroad.delivery (message, subscription, position, size, tenant, priority, turn, state, key)
select seq, :subscription, seq, coalesce(length(body), 0), coalesce(tenant, ''), priority, seq, 'ready',
    case when exists (select 1 from postroad.route where subscription = :subscription and rekeys) then '' else key end
from postroad.message where seq > :after and seq <= :upto
returning message, key;

-- name: advance
update postroad.backlog_job set reached = :upto where id = :id;

-- name: finish
delete from postroad.backlog_job where id = :id;
