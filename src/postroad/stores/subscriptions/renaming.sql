-- name: stored
select id, bus, name, declaration, undeclared from postroad.subscription order by id;

-- name: routes
select subscription, topic, role from postroad.route;

-- name: former_names
select bus, name, subscription from postroad.former_name;

-- name: subscribe
insert into postroad.subscription (bus, name, declaration) values (:bus, :name, '') returning id;

-- name: keep_name
insert into postroad.former_name select bus, name, id from postroad.subscription where id = :id
on conflict (bus, name) do update set subscription = excluded.subscription;

-- name: rename
update postroad.subscription
set first_bus = coalesce(first_bus, bus), first_name = coalesce(first_name, name), bus = :bus, name = :name
where id = :id;

-- name: first_names
select id, coalesce(first_bus, bus), coalesce(first_name, name) from postroad.subscription;

-- name: now
select postroad.now();
