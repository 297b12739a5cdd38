-- name: pending
-- One subscription's jobs run in the order they were created, and so do one channel's.
select id, subscription, verb, channel, since, until, reached, last from postroad.backlog_job j
where verb <> 'from broker' and not exists (
    select 1 from postroad.backlog_job e where (e.subscription = j.subscription or e.channel = j.channel) and e.id < j.id
)
order by id;

-- name: create
insert into postroad.backlog_job (subscription, verb, channel, since, until)
values (:subscription, :verb, :channel, :since, :until);

-- name: begin
update postroad.backlog_job set last = (select coalesce(max(seq), 0) from postroad.message)
where id = :id and last is null;

-- name: advance
update postroad.backlog_job set reached = :upto where id = :id and reached = :reached returning id;

-- name: finish
delete from postroad.backlog_job where id = :id;

-- name: next_in_log
select max(seq) from (
    select seq from postroad.message where seq > :reached and seq <= :last order by seq limit :step
) as step;

-- name: next_in_backlog
select max(message) from (
    select message from postroad.delivery where message > :reached and message <= :last order by message limit :step
) as step;

-- name: routes
select topic, rekeys from postroad.route where subscription = :subscription and role in ('subscriber', 'tap');

-- name: channels
select distinct channel from postroad.message where seq > :reached and seq <= :upto and kind = 'event';

-- name: replay
-- Conflicts have a scope that starts with a space. An event in subscription 0 is a dead letter.
insert into postroad.delivery (message, subscription, position, size, tenant, priority, turn, state, key, due_at)
select seq, :subscription, seq, coalesce(length(body), 0), coalesce(tenant, ''), priority,
    case when due_at > postroad.now() then null else seq end,
    case when due_at > postroad.now() then 'scheduled' else 'ready' end,
    case when :rekeys then '' else key end,
    case when due_at > postroad.now() then due_at end
from postroad.message m
where seq > :reached and seq <= :upto and kind = 'event' and channel in :channels
    and accepted_at >= :since and accepted_at < :until and scope not like ' %' and erased_at is null
    and seq not in (
        select message from postroad.outcome where message > :reached and message <= :upto
            and (is_whole or subscription = :subscription and outcome = 'cancelled')
    )
    -- It may have been cancelled in a detour's filter, or as the copy that had passed.
    and seq not in (
        select o.message from postroad.outcome o
        where o.message > :reached and o.message <= :upto and o.subscription = :subscription and o.outcome = 'filtered'
            and (exists (select 1 from postroad.outcome c where c.message = o.message and c.outcome = 'cancelled') or exists (
                select 1 from postroad.message copy join postroad.outcome c on c.message = copy.seq
                where copy.cause = o.message and copy.scope like ' detour %' and c.outcome = 'cancelled'
            ))
    )
    and (expires_at is null or expires_at > postroad.now())
    and seq not in (
        select message from postroad.delivery where message > :reached and message <= :upto and subscription = 0
    )
    -- It may be with a detour's filter, or a copy that has passed the filter may be queued.
    and not exists (
        select 1 from postroad.message c join postroad.delivery d on d.message = c.seq
        where c.id = m.id and c.channel = m.channel and c.source = m.source and d.detour = :subscription
    )
    -- A replay from a broker may have queued a copy.
    and not exists (
        select 1 from postroad.message c join postroad.delivery d on d.message = c.seq
        where c.id = m.id and c.channel = m.channel and c.scope like ' replay %' and d.subscription + 0 = :subscription
    )
on conflict do nothing returning message, key;

-- name: forget_outcomes
delete from postroad.outcome as o where message in :messages and subscription = :subscription
    and outcome in ('filtered', 'discarded', 'superseded')
    and not exists (select 1 from postroad.action a where a.original = o.message and a.subscription = :subscription);

-- name: backdate_routes
update postroad.route set since = :first - 1 where subscription = :subscription and since >= :first;

-- name: edits
-- The edits of these messages, for one subscription or while they had none. The latest comes last.
select original, message from postroad.action where original in :messages and subscription in (0, :subscription)
union all
select copy.cause, a.message from postroad.message copy join postroad.action a on a.original = copy.seq
where copy.cause in :messages and copy.scope like ' detour %' and a.subscription = :subscription
order by 2;

-- name: replay_edit
update postroad.delivery set
    message = :edit,
    tenant = (select coalesce(tenant, '') from postroad.message where seq = :edit),
    size = (select coalesce(length(body), 0) from postroad.message where seq = :edit),
    key = case when :rekeys then '' else (select key from postroad.message where seq = :edit) end
where message = :original and subscription + 0 = :subscription and not exists (
    select 1 from postroad.delivery d where d.message = :edit and d.subscription + 0 in (0, :subscription)
) and not exists (select 1 from postroad.message where seq = :edit and erased_at is not null)
returning message, key;

-- name: drop_original
delete from postroad.delivery where message = :original and subscription + 0 = :subscription returning message, key;

-- name: detour
select 1 from postroad.detour where subscription = :id;

-- name: is_running
select 1 from postroad.running where subscription = :subscription limit 1;

-- name: commands
-- A relay keeps its events, which are for other services whoever handles the channel here.
select d.message, d.key from postroad.delivery d
where d.message > :reached and d.message <= :upto and d.subscription = :subscription
    and (
        select channel from postroad.message where seq = d.message and (
            kind <> 'event' or :subscription not in (select subscription from postroad.route where role = 'relay')
        )
    ) = :channel;

-- name: drop_copies
-- Each relay of a store has its own copy of a command, and only one may be handed over.
delete from postroad.delivery as d where message in :messages and subscription = :subscription and exists (
    select 1 from postroad.delivery o where o.message = d.message and o.subscription <> d.subscription and (
        o.subscription = 0 or o.subscription in (select subscription from postroad.adopter where topic = :channel)
    )
);

-- name: release
update postroad.delivery as d set
    subscription = 0,
    detour = null,
    awaits = :channel,
    turn = null,
    origin = 0,
    priority = (select priority from postroad.message where seq = d.message),
    key = (select key from postroad.message where seq = d.message),
    holds = holds and state = 'dead',
    due_at = case when state = 'scheduled' then due_at end,
    waiting_since = null,
    wait_until = null,
    state = case when state = 'dead' then state else 'waiting' end
where message in :messages and subscription = :subscription;

-- name: record_removed
insert into postroad.outcome (message, subscription, at, outcome)
select message, subscription, postroad.now(), 'cancelled' from postroad.delivery
where message > :reached and message <= :upto and subscription = :subscription
on conflict do nothing;

-- name: remove
delete from postroad.delivery where message > :reached and message <= :upto and subscription = :subscription;

-- name: remove_state
delete from postroad.state where subscription = :subscription and (key, part) in (
    select key, part from postroad.state where subscription = :subscription limit :step
) returning 1;

-- name: remove_from
delete from postroad.{table} where subscription = :subscription;

-- name: remove_batches
-- For PostgreSQL alone.
delete from postroad.batch where id in (select unnest(batches) from postroad.queue_state where subscription = :subscription);
