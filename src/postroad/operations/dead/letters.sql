-- name: held
select message from postroad.delivery where subscription = :id and key = :key and state = 'held' order by position;

-- name: held_by_key
select key, count(*) from (
    select key from postroad.delivery where subscription = :id and state = 'held' order by key, position limit :limit
) as held group by key;
