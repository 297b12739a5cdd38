-- name: pause
update postroad.subscription set paused = :paused where id = :id;

-- name: concurrency
update postroad.subscription set concurrency_override = :override, concurrency = :value where id = :id;

-- name: rate
-- The wait that the former rate had imposed is over.
update postroad.subscription set rate_override = :override, rate = :value, next_run_at = 0 where id = :id;

-- name: takers
select subscription from postroad.route where topic = :topic and role in ('handler', 'subscriber');

-- name: add_exit
insert into postroad.route (subscription, topic, role, sorts) values (:id, :topic, :role, :sorts)
on conflict (topic, subscription) do nothing;

-- name: unfinished
select 1 where exists (select 1 from postroad.delivery where subscription = :id and state = 'ready')
    or exists (select 1 from postroad.delivery where subscription = :id and state = 'held')
    or exists (select 1 from postroad.delivery where subscription = :id and claim is not null)
    or exists (select 1 from postroad.delivery where subscription = :id and holds);
