-- name: summaries
select seq, id, channel, type, kind, source, key, version, correlation_id, causation_id, cause, sender,
    accepted_at, due_at, expires_at
from postroad.message where seq in :messages order by seq;

-- name: deliveries
select message, subscription, state, attempts, due_at, awaits, reason, error, died_at
from postroad.delivery where message in :messages order by message, subscription;

-- name: content
select body, content_type, headers from postroad.message where seq = :seq;

-- name: with_id
select seq from postroad.message where id = :id order by id, channel, scope limit :limit;

-- name: newest
select max(seq) from postroad.message where seq < :before;

-- name: matching
select seq from postroad.message
where seq > :after and seq <= :last and (key = :text or correlation_id = :text) order by seq desc limit :limit;

-- name: unfinished_with_key
select message from (
    select message from postroad.delivery where subscription = :id and key = :text and holds limit :limit
) as holding
union all
select message from (
    select message from postroad.delivery where subscription = :id and key = :text and state = 'held'
    order by position limit :limit
) as held;
