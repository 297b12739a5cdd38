-- name: channels
select name, type, kind, version, key_fields, id_fields, tenant_fields, priority
from postroad.channel where name in :names;

-- name: retention
select retention from postroad.bus where name = :bus;

-- name: set_retention
insert into postroad.bus as b values (:bus, :retention)
on conflict (name) do update set retention = excluded.retention
where :runs_handlers or excluded.retention > b.retention
    or not exists (select 1 from postroad.contract where bus = :bus and is_from_workers);

-- name: set_channel
insert into postroad.channel as c (name, type, kind, version, key_fields, id_fields, tenant_fields, priority)
values (:name, :type, :kind, :version, :key_fields, :id_fields, :tenant_fields, :priority)
on conflict (name) do update set type = excluded.type, kind = excluded.kind, version = excluded.version,
    key_fields = excluded.key_fields, id_fields = excluded.id_fields, tenant_fields = excluded.tenant_fields,
    priority = excluded.priority
where :runs_handlers or excluded.version > c.version;

-- name: other_handlers
select s.id, s.bus, s.name, r.role from postroad.route r join postroad.subscription s on s.id = r.subscription
where r.topic = :topic and (r.role = 'handler' and :role in ('handler', 'subscriber')
    or r.role = 'subscriber' and :role = 'handler');

-- name: add_route
insert into postroad.route
values (:id, :topic, :role, :rekeys, :rough_like, :regex, (select coalesce(max(seq), 0) from postroad.message))
on conflict (topic, subscription) do nothing returning 1;

-- name: other_code
select id from postroad.worker where bus = :bus and coalesce(code, '') <> :code;

-- name: set_code
update postroad.worker set code = :code where id in :workers;

-- name: remember_route
insert into postroad.former_route
select subscription, topic, role, since, (select coalesce(max(seq), 0) from postroad.message) from postroad.route
where subscription = :id and topic = :topic and role <> 'relay'
on conflict (subscription, topic, since) do update set until = excluded.until;

-- name: forget_routes
delete from postroad.former_route where until < (select min(seq) from postroad.message);

-- name: drop_route
delete from postroad.route where subscription = :id and topic = :topic;

-- name: declaration
select declaration from postroad.subscription where id = :id;

-- name: declare
update postroad.subscription set declaration = :declaration where id = :id;

-- name: set_limits
update postroad.subscription
set concurrency = coalesce(concurrency_override, :concurrency), rate = coalesce(rate_override, :rate),
    tenant_concurrency = :tenant_concurrency, tenant_rate = :tenant_rate, max_pending = :max_pending,
    undeclared = false
where id = :id;

-- name: set_rekeys
update postroad.route set rekeys = :rekeys where subscription = :id;

-- name: forget_flows
delete from postroad.flow where sender = :id;

-- name: mark_undeclared
-- An undeclared subscription loses its `max_pending`, as no worker would ever make room again.
update postroad.subscription set undeclared = true, max_pending = null where bus = :bus and not (id in :declared);
