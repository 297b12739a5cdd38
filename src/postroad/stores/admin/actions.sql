-- An action has one row with `message = 0`, and a further row for each message that it changed.

-- name: recent
select id, at, operator, verb, subscription, detail, letters, original, null from postroad.action
where message = 0 and id < :before order by id desc limit :limit;

-- name: on_messages
select id, at, operator, verb, subscription, detail, letters, original, message from postroad.action
where message in :messages order by id;

-- name: parts
select id, at, operator, verb, subscription, detail, letters, original, message from postroad.action
where parent is not null and parent = :parent and id > :after order by parent, id limit :limit;

-- name: edit_of
select message from postroad.action where original is not null and original = :message and subscription = :subscription;

-- name: add
insert into postroad.action (message, subscription, at, operator, verb, detail, letters)
values (0, :subscription, postroad.now(), :operator, :verb, :detail, 0) returning id;

-- name: count_letters
update postroad.action set letters = letters + :letters where message = 0 and id = :id;

-- name: add_to_history
insert into postroad.action (message, subscription, original, parent, at, operator, verb, detail, letters)
select m.seq, :subscription, cast(:original as bigint), a.id, postroad.now(), a.operator, a.verb, '', 1
from postroad.action a cross join postroad.message m where a.message = 0 and a.id = :id and m.seq in :messages;

-- name: details_like
select id, detail from postroad.action where message = 0 and detail like :like;

-- name: set_detail
update postroad.action set detail = :detail where message = 0 and id = :id;
