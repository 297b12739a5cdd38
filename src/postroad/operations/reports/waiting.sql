-- name: awaited
select awaits, subscription, count(*), min(message), min(waiting_since), min(wait_until) from (
    select awaits, subscription, state, message, waiting_since, wait_until from postroad.delivery
    where awaits is not null order by awaits limit :limit
) as awaiting where state = 'waiting' and subscription in :ids
group by awaits, subscription order by 3 desc, 4 limit :groups;

-- name: count_awaiting
select 1 from postroad.delivery where awaits is not null order by awaits;

-- name: labels
select label from postroad.state where label is not null and label > :after order by label limit 1;

-- name: open
select subscription, key, part, created_at from (
    select subscription, key, part, created_at from postroad.state where label = :label
    order by created_at limit :within
) as oldest where subscription in :ids order by created_at limit :limit;

-- name: open_with_key
select part, label, created_at from postroad.state where subscription = :id and key = :key and label || '' <> '';

-- name: value
select value from postroad.state where subscription = :id and key = :key and part = :part;
