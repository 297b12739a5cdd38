-- name: is_busy
select 1 where exists (select 1 from postroad.note where subscription in :ids)
    or exists (select 1 from postroad.reshaping)
    or exists (select 1 from postroad.route where topic = :alerts and subscription in :ids)
        and exists (select 1 from postroad.delivery where died_at is not null and not announced)
    or exists (select 1 from postroad.delivery where claim is not null and subscription in :ids)
    or exists (
        select 1 from postroad.subscription s where s.id in :ids and not s.paused and (
            exists (select 1 from postroad.delivery where subscription = s.id and state = 'ready')
            or exists (select 1 from postroad.delivery where subscription = s.id and due_at <= postroad.now())
            or exists (
                select 1 from postroad.delivery where subscription = s.id and due_at is not null and state = 'retrying'
            )
        )
    )
    or exists (
        select 1 from postroad.adopter r join postroad.delivery d on d.awaits = r.topic
        where r.subscription in :ids
    );

-- name: earlier_work
-- Rows with `awaits` set are only looking again, and those behind them cannot run. Counting either
-- would let a wait last for ever.
with watched as (
    select id from postroad.subscription where bus = :bus
    union select subscription from postroad.route where topic = :type
), unfinished as (
    select (
        select message from postroad.delivery d where subscription = w.id and state = 'ready' and awaits is null
            and not exists (
                select 1 from postroad.delivery where subscription = w.id and key = d.key and holds
                    and awaits is not null and position < d.position
            )
        order by position limit 1
    ) as message from watched w
    union all
    select message from postroad.delivery d
    where claim is not null and awaits is null and subscription in (select id from watched)
        and not exists (
            select 1 from postroad.delivery where subscription = d.subscription and key = d.key and holds
                and awaits is not null and position < d.position
        )
    union all
    select (
        select message from postroad.delivery where subscription = w.id and key = :key and holds
            and state = 'retrying' and awaits is null limit 1
    ) from watched w
    union all
    select (
        select message from postroad.delivery where subscription = w.id and key = :key and state = 'held'
            and not exists (
                select 1 from postroad.delivery where subscription = w.id and key = :key and holds
            )
        order by position limit 1
    ) from watched w
)
select 1 from unfinished u join postroad.message m on m.seq = u.message
where coalesce(m.due_at, m.accepted_at) <= :deadline limit 1;
