-- name: has_workers
select 1 from postroad.subscription s join postroad.worker w on w.bus = s.bus where s.id = :id and not s.undeclared;

-- name: would_lose
select 1 from postroad.delivery d
where d.subscription = :id and (select channel from postroad.message where seq = d.message) not in (
    select topic from postroad.route where subscription = :id and role = 'handler'
)
union all
select 1 from postroad.state where subscription = :id and label is not null
limit 1;

-- name: drop_routes
delete from postroad.route where subscription = :id;

-- name: drop_feeds
delete from postroad.feed where sender = :id or recipient = :id;

-- name: drop
delete from postroad.subscription where id = :id;

-- name: undeclared
select bus, name from postroad.subscription where undeclared order by bus, name;

-- name: reshaped
select distinct s.bus, s.name from postroad.reshaping j join postroad.subscription s on s.id = j.subscription;
