-- name: subscriptions
select id, bus, name, declaration from postroad.subscription;

-- name: channels
select name, type, kind, version, key_fields, id_fields from postroad.channel where name in :names;

-- name: retention
select retention from postroad.bus where name = :bus;

-- name: set_retention
insert into postroad.bus values (:bus, :retention)
on conflict (name) do update set retention = excluded.retention;

-- name: set_channel
insert into postroad.channel values (:name, :type, :kind, :version, :key_fields, :id_fields)
on conflict (name) do update set type = excluded.type, kind = excluded.kind, version = excluded.version,
    key_fields = excluded.key_fields, id_fields = excluded.id_fields;

-- name: subscribe
insert into postroad.subscription (bus, name, declaration) values (:bus, :name, '') returning id;

-- name: rename
update postroad.subscription set bus = :bus, name = :name where id = :id;

-- name: declare
update postroad.subscription
set declaration = :declaration, concurrency = :concurrency, rate = :rate, max_pending = :max_pending
where id = :id;

-- name: rivals
select s.id, s.bus, s.name from postroad.route r join postroad.subscription s on s.id = r.subscription
where r.topic = :topic and (r.role = 'handler' and :role in ('handler', 'subscriber')
    or r.role = 'subscriber' and :role = 'handler');

-- name: add_route
insert into postroad.route values (:id, :topic, :role, :sorts, :rough_like, :regex)
on conflict (topic, subscription) do nothing;

-- name: drop_route
delete from postroad.route where subscription = :id and topic = :topic;

-- name: drop_routes
delete from postroad.route where subscription = :id;
