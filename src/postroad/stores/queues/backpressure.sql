-- name: limited
select s.id, s.name, s.max_pending, r.topic, r.role, (select coalesce(max(seq), 0) from postroad.message)
from postroad.subscription s join postroad.route r on r.subscription = s.id
where s.max_pending is not null;

-- name: pending
-- What is delayed, waiting or dead does not count, nor what is held behind the last two: no worker can
-- work it off, and what it waits for may be the very message that would be refused.
with recursive held_keys (key) as (
    select min(key) from postroad.delivery where subscription = :id and state = 'held'
    union all
    select (select min(key) from postroad.delivery where subscription = :id and state = 'held' and key > k.key)
    from held_keys k where k.key is not null
)
select (
    select count(*) from (
        select 1 from postroad.delivery where subscription = :id and state = 'ready' and claim is null
            and position >= (select oldest from postroad.queue where subscription = :id)
        order by position limit :limit
    ) as ready
) + (
    select count(*) from postroad.running where subscription = :id
) + (
    select count(*) from (
        select state from postroad.delivery where subscription = :id
            and due_at >= (select due_from from postroad.queue where subscription = :id)
        order by due_at limit :limit
    ) as timed where state = 'retrying'
) + (
    select coalesce(sum((
        select count(*) from (
            select 1 from postroad.delivery where subscription = :id and key = k.key and state = 'held' and claim is null
            order by priority desc, position limit :limit
        ) as held
    )), 0)
    from held_keys k
    where coalesce((
        select state from postroad.delivery where subscription = :id and key = k.key and holds limit 1
    ), '') not in ('dead', 'waiting')
);

-- name: flows
select sender, recipient from postroad.flow;

-- name: add_flow
insert into postroad.flow values (:sender, :recipient) on conflict do nothing;
