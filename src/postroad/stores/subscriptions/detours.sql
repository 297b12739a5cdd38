-- name: all
select subscription, via, exit, topics from postroad.detour order by subscription;

-- name: topics
select topic from postroad.route where subscription = :id and role in ('handler', 'subscriber') order by topic;

-- name: move
update postroad.route
set subscription = :target, rekeys = exists (select 1 from postroad.route where subscription = :target and rekeys)
where subscription = :id and topic in :topics;

-- name: record
insert into postroad.detour values (:id, :via, :exit, :topics);

-- name: forget
delete from postroad.detour where subscription = :id;
