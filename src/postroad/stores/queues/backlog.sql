-- name: has_queued
select 1 from postroad.queue q join postroad.subscription s on s.id = q.subscription
where s.id in :ids and not s.paused and wake_at is not null limit 1;

-- name: is_busy
select 1 where exists (select 1 from postroad.queue where subscription in :ids and has_changes)
    or exists (select 1 from postroad.backlog_job)
    or exists (select 1 from postroad.route where topic = :alerts and subscription in :ids)
        and exists (select 1 from postroad.delivery where died_at is not null and not announced)
    or exists (select 1 from postroad.running where subscription in :ids)
    or exists (
        select 1 from postroad.subscription s where s.id in :ids and not s.paused and (
            exists (select 1 from postroad.queue where subscription = s.id and wake_at is not null)
            or exists (select 1 from postroad.delivery where subscription = s.id and due_at <= (select postroad.now()))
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
-- Messages that are waiting themselves do not count, nor do those behind them. Counting either
-- would let a wait last for ever.
with watched as (
    select id from postroad.subscription where bus = :bus
    union select subscription from postroad.route where topic = :type
), running as (
    select * from postroad.running where subscription in (select id from watched)
), unfinished as (
    select (
        select message from postroad.delivery d where subscription = w.id and state = 'ready' and awaits is null
            and position >= (select oldest from postroad.queue where subscription = w.id) and claim is null
            and not exists (
                select 1 from postroad.delivery where subscription = w.id and key = d.key and holds
                    and awaits is not null and position < d.position
            )
            and not exists (select 1 from running where subscription = w.id and key = d.key and awaits is not null)
        order by position limit 1
    ) as message from watched w
    union all
    select message from running d where awaits is null and not exists (
        select 1 from running
        where subscription = d.subscription and key = d.key and awaits is not null and position <= d.position
    )
    union all
    select (
        select message from postroad.delivery where subscription = w.id and key = :key and holds
            and state = 'retrying' and awaits is null limit 1
    ) from watched w
    union all
    select (
        select message from postroad.delivery where subscription = w.id and key = :key and state = 'held'
            and not exists (select 1 from postroad.delivery where subscription = w.id and key = :key and holds)
            and not exists (select 1 from running where subscription = w.id and key = :key)
        order by priority desc, position limit 1
    ) from watched w
)
select 1 from unfinished u join postroad.message m on m.seq = u.message
where coalesce(m.due_at, m.accepted_at) <= :deadline limit 1;

-- name: ending
select case when state <> 'dead' then 'pending' else 'withdrawn' end from postroad.delivery
where message = :message and subscription + 0 = :subscription and (state || '' <> 'dead' or reason || '' = 'expired')
union all
select 'withdrawn' from postroad.outcome
where message = :message and subscription = :subscription and (outcome <> 'discarded' or reason = 'expired');

-- name: is_unfinished
select 1 from postroad.delivery where message = :message limit 1;

-- name: unfinished
select m.type, m.version, m.body, d.due_at, m.id, m.channel, s.name,
    case when d.claim is null then d.state else 'running' end, d.attempts, d.reason, d.error
from postroad.delivery d join postroad.message m on m.seq = d.message
left join postroad.subscription s on s.id = d.subscription
order by d.message, d.subscription;

-- name: next_due_time
select min(moment) from (
    select min(due_at) as moment from postroad.delivery where subscription in :ids and due_at > postroad.now()
    union all
    select wake_at from postroad.queue where subscription in :ids and wake_at > postroad.now()
) as moments;

-- name: counts_by_state
select subscription, case when claim is null then state else 'running' end, count(*) from postroad.delivery group by 1, 2
union all
select subscription, 'indexed', indexed_upto from postroad.queue_state
union all
select subscription, 'change', count(*) from postroad.queue_change group by 1
union all
select subscription, 'subqueue', count(*) from postroad.subqueue where ready_at <= postroad.now() group by 1
order by 1, 2;

-- name: next_version_wait
-- `#deploy;` is the first text past all that start with `#deploy:`.
select awaits from postroad.delivery where awaits > :after and awaits < '#deploy;' order by awaits limit 1;

-- name: waiting_subscriptions
select distinct subscription from postroad.delivery where awaits = :awaits and state = 'waiting';

-- name: wake
update postroad.delivery set state = 'ready', turn = position, holds = false, awaits = null, due_at = null
where awaits = :awaits and subscription = :subscription and state = 'waiting' and message in (
    select message from postroad.delivery
    where awaits = :awaits and subscription = :subscription and state = 'waiting' limit :step
) returning message, key;
