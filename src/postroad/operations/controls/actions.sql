-- name: begin
insert into postroad.action (message, subscription, at, operator, verb, detail, letters)
values (0, :subscription, postroad.now(), :operator, :verb, :detail, 0) returning id;

-- name: count
update postroad.action set letters = letters + :letters where message = 0 and id = :id;

-- name: touch
insert into postroad.action (message, subscription, original, at, operator, verb, detail, letters)
select seq, :subscription, cast(:original as bigint), postroad.now(), :operator, :verb, '', 1
from postroad.message where seq in :messages;

-- name: recent
select id, at, operator, verb, subscription, detail, letters, original, message from postroad.action
where message = 0 and id < :before order by id desc limit :limit;

-- name: on_messages
select id, at, operator, verb, subscription, detail, letters, original, message from postroad.action
where message in :messages order by id;
