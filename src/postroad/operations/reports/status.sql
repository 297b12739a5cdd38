-- Each `order by` leads the planner to the state's own index.

-- name: ready
select 1 from postroad.delivery where subscription = :id and state = 'ready' order by position;

-- name: held
select 1 from postroad.delivery where subscription = :id and state = 'held' order by key, position;

-- name: running
select 1 from postroad.delivery where subscription = :id and claim is not null;

-- name: dead
select 1 from postroad.delivery where subscription = :id and state = 'dead' order by reason, position;

-- name: timed
select state, count(*) from (
    select state from postroad.delivery where subscription = :id and due_at is not null order by due_at limit :limit
) as timed group by state;

-- name: awaiting
select subscription, case when subscription = 0 then awaits end, state, count(*), min(message) from (
    select subscription, awaits, state, message from postroad.delivery where awaits is not null
    order by awaits limit :limit
) as awaiting group by 1, 2, 3;

-- name: age
select postroad.now() - accepted_at from postroad.message where seq = :seq;

-- name: open
select subscription, label, count(*), postroad.now() - min(created_at) from (
    select subscription, label, created_at from postroad.state where label is not null
    order by label, created_at limit :limit
) as labelled group by subscription, label order by subscription, label;

-- name: workers
select bus, count(*) from postroad.worker where not id in :absent group by bus;

-- name: problems
select distinct name, problem from postroad.health
where problem is not null and not worker in :absent order by name, problem;
