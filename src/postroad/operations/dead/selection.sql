-- name: reasons
select reason from postroad.delivery where subscription = :id and state = 'dead' and reason > :after
order by reason limit 1;

-- name: oldest
select position, subscription, message, reason, error, attempts, key, holds, died_at from postroad.delivery
where subscription = :id and state = 'dead' and reason = :reason and position > :position
order by position limit :limit;

-- name: newest
select position, subscription, message, reason, error, attempts, key, holds, died_at from postroad.delivery
where subscription = :id and state = 'dead' and reason = :reason and position < :position
order by position desc limit :limit;

-- name: of_messages
-- `state` is hidden from the planner, which might otherwise walk all the dead letters.
select position, subscription, message, reason, error, attempts, key, holds, died_at from postroad.delivery
where message in :messages and state || '' = 'dead' order by position, subscription;

-- name: on_channel
select seq from postroad.message where seq in :messages and channel || '' = :channel;
