-- name: take_numbers
update postroad_store set last_number = last_number + ? returning last_number;

-- name: insert_message
insert into postroad_message (
    seq, cause, accepted_at, due_at, expires_at, sender, version, hops, id, channel, scope, source,
    type, kind, key, correlation_id, causation_id, content_type, headers, body, tenant, priority
) values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
on conflict (id, channel, scope) do nothing;

-- name: stored_since
select seq from postroad_message where seq >= ?;

-- name: index_correlated
insert into postroad_correlated select correlation_id, seq from postroad_message
where seq >= ? and correlation_id is not null
    and (cause is not null and causation_id = correlation_id and scope = source) is not true;

-- name: earlier_revisions
-- A conflict or an edit is withdrawn too, but was never sent as such.
select seq, tenant, body, erased_at, due_at, exists (
        select 1 from postroad_message c cross join postroad_outcome o on o.message = c.seq and o.outcome = 'cancelled'
        where c.id = m.id and c.channel = m.channel and c.source = m.source and +c.seq >= m.seq
    ),
    scope like ' %' as is_copy
from postroad_message m where id = ? and channel = ? and ? in (source, '') order by is_copy, +seq desc;

-- name: original
select body, erased_at, tenant, headers from postroad_message where id = ? and channel = ? and scope = ?;

-- name: routes
select subscription, rekeys, role, topic from postroad_route where topic = :channel and rough_like is null
union all
select subscription, rekeys, role, topic from postroad_route indexed by postroad_route_by_pattern
where rough_like is not null and :channel like rough_like and (:kind = 'event' or role in ('tap', 'relay'));

-- name: deliver
insert into postroad_delivery (
    message, subscription, position, size, tenant, priority, is_indexed, turn, state, key, due_at, awaits, reason,
    error, died_at, recipients
)
select seq, :subscription, seq, coalesce(length(body), 0), coalesce(tenant, ''), priority,
    tenant is not null or priority <> 0,
    case when :reason is null and :subscription <> 0 and due_at is null then seq end,
    case
        when :reason is not null then 'dead'
        when :subscription = 0 then 'waiting'
        when due_at is not null then 'scheduled'
        else 'ready'
    end,
    case when :rekeys then '' else m.key end,
    case when :reason is null then due_at end,
    case when :subscription = 0 then channel end,
    :reason, :error,
    case when :reason is not null then accepted_at end, :recipients
from json_each(:messages) as listed cross join postroad_message m on seq = listed.value;

-- name: pass_on
-- The PostgreSQL routine of this name explains it.
insert into postroad_delivery (
    message, subscription, detour, position, tiebreak, turn, state, due_at, size, tenant, priority, key, recipients
)
select m.seq, d.detour, d.detour, d.position, m.seq - (1 << 62),
    case when m.due_at is null then d.position end, case when m.due_at is null then 'ready' else 'scheduled' end,
    m.due_at, coalesce(length(m.body), 0), d.tenant, m.priority, d.key, d.recipients
from postroad_message m cross join postroad_delivery d on d.message = m.cause and d.subscription = m.sender
where m.seq = ? and d.detour is not null
returning subscription, message;

-- name: record_passed_on
insert into postroad_queue_change (subscription, messages) values (?, json_array(?));

-- name: record_change
insert into postroad_queue_change (subscription, subqueues) values (?, ?);

-- name: any_limit
select 1 from postroad_subscription where max_pending is not null limit 1;
