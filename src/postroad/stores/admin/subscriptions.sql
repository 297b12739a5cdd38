-- name: all
select id, bus, name, declaration, paused, undeclared, concurrency, rate, concurrency_override, rate_override
from postroad.subscription order by bus, name;

-- name: routes
select subscription, topic, role, since from postroad.route order by subscription, topic;

-- name: former_routes
select subscription, topic, role, since, until from postroad.former_route;

-- name: channels
select name, kind, type from postroad.channel;

-- name: with_backlog_jobs
select subscription from postroad.backlog_job;

-- name: has_workers
select 1 from postroad.subscription s join postroad.worker w on w.bus = s.bus where s.id = :id and not s.undeclared;

-- name: removal_loses_work
select 1 from postroad.delivery d
where d.subscription = :id and (select channel from postroad.message where seq = d.message) not in (
    select topic from postroad.route where subscription = :id and role = 'handler'
)
union all
select 1 from postroad.state where subscription = :id and label is not null
limit 1;

-- name: set_paused
update postroad.subscription set paused = :paused where id = :id and paused <> :paused returning 1;

-- name: override_concurrency
update postroad.subscription set concurrency_override = :override, concurrency = :value where id = :id;

-- name: override_rate
update postroad.subscription set rate_override = :override, rate = :value where id = :id;

-- name: delete_routes
delete from postroad.route where subscription = :id;

-- name: delete_links
-- Backpressure records which subscriptions send to which.
delete from postroad.flow where sender = :id or recipient = :id;

-- name: delete
delete from postroad.subscription where id = :id;
