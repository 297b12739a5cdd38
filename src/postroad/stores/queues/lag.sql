-- name: lag
-- A delayed message counts from when it came due. What waits, is held or is dead does not count.
select postroad.now() - min((select coalesce(due_at, accepted_at) from postroad.message where seq = oldest.message))
from (
    select message from (
        select message from postroad.delivery where subscription = :id and state = 'ready'
            and position >= (select oldest from postroad.queue where subscription = :id)
        order by position limit 1
    ) as first_queued
    union all
    select min(message) from (
        select message from postroad.running where subscription = :id limit 10000
    ) as running
    union all
    select min(message) from (
        select message, state, due_at from postroad.delivery where subscription = :id
            and due_at >= (select due_from from postroad.queue where subscription = :id)
        order by due_at limit 1000
    ) as soonest
    where state = 'retrying' or state = 'scheduled' and due_at <= postroad.now()
) as oldest;

-- name: subscriptions
select id, postroad.now() from postroad.subscription;

-- name: record
insert into postroad.lag as l values (:minute, :id, :seconds)
on conflict (minute, subscription) do update set seconds = excluded.seconds where excluded.seconds > l.seconds;

-- name: forget
delete from postroad.lag where minute < :minute;
