-- name: next_awaited
-- `#deploy;` is the first text past all that start with `#deploy:`.
select awaits from postroad.delivery where awaits > :after and awaits < '#deploy;' order by awaits limit 1;

-- name: subscriptions
select distinct subscription from postroad.delivery where awaits = :awaits and state = 'waiting';

-- name: wake
update postroad.delivery set state = 'ready', holds = false, awaits = null, due_at = null
where awaits = :awaits and subscription = :subscription and state = 'waiting' and message in (
    select message from postroad.delivery
    where awaits = :awaits and subscription = :subscription and state = 'waiting' limit :step
) returning key;
