-- `+ 0` and `|| ''` hide a column from the planner, so that it uses the index of the other condition.

-- name: get
select seq, id, channel, type, kind, source, key, version, correlation_id, causation_id, cause, sender,
    accepted_at, due_at, expires_at, tenant, priority, erased_at, scope, hops, content_type, headers, body
from postroad.message where seq = :number;

-- name: summaries
select seq, id, channel, type, kind, source, key, version, correlation_id, causation_id, cause, sender,
    accepted_at, due_at, expires_at, tenant, priority, erased_at
from postroad.message where seq in :numbers order by seq;

-- name: age
select postroad.now() - accepted_at from postroad.message where seq = :number;

-- name: newest
select max(seq) from postroad.message where seq < :before;

-- name: with_id
select seq from postroad.message where id = :id order by id, channel, scope limit :limit;

-- name: with_identity
select seq from postroad.message where id = :id and channel = :channel and scope = :scope;

-- name: with_key_or_correlation_id
select seq from postroad.message
where seq > :after and seq <= :last and (key = :text or correlation_id = :text) order by seq desc limit :limit;

-- name: on_channel
select seq from postroad.message where seq in :numbers and channel || '' = :channel;

-- name: channels_like
select seq, channel from postroad.message where seq > :after and seq <= :last and channel like :like;

-- name: cause
-- A message that came through a broker names its cause only by id.
select coalesce(m.cause, (select max(c.seq + 0) from postroad.message c
    where c.id = m.causation_id and c.seq + 0 < m.seq))
from postroad.message m where m.seq = :number;

-- name: effects
select seq from postroad.message where cause is not null and cause in :numbers limit :limit;

-- name: from_other_services
-- The conversation must be a parameter. If it came from a join, the store would build the whole view.
select m.seq from postroad.conversation c cross join postroad.message m
where c.correlation_id = :conversation and m.seq = c.message
    and m.seq + 0 > :number and m.cause is null and m.causation_id is not null
order by m.seq + 0 limit :limit;

-- name: failures
select message, subscription, at, error, traceback from postroad.failure
where message in :numbers order by id desc limit :limit;

-- name: outcomes
select message, subscription, at, outcome, coalesce((
    select operator from postroad.action a
    where a.message = o.message and a.subscription = o.subscription and a.verb = 'discard' and o.outcome = 'discarded'
    order by a.id desc limit 1
), (
    select operator from postroad.action a
    where a.original is not null and a.original = o.message and a.subscription = o.subscription limit 1
))
from postroad.outcome o where message in :numbers order by at;

-- name: for_one_subscription
select message from postroad.action where message in :numbers and verb in ('edit', 'import')
union select seq from postroad.message where seq in :numbers and (scope like ' detour %' or scope like ' replay %');

-- name: next_number_sqlite
update postroad.store set last_number = last_number + 1 returning last_number;

-- name: next_number_postgresql
select nextval('postroad.seq');

-- name: add
insert into postroad.message (
    seq, accepted_at, version, hops, id, channel, scope, source, type, kind, key, correlation_id, causation_id,
    content_type, headers, body, tenant, priority
) values (
    :number, postroad.now(), :version, 0, :id, :channel, :scope, :source, :type, :kind, :key, :correlation_id,
    :causation_id, :content_type, :headers, :body, :tenant, :priority
);

-- name: index_correlated
insert into postroad.correlated select coalesce(correlation_id, id), seq from postroad.message where seq = :number;

-- name: add_edit
-- A hand-over or removal that is under way stops at a fixed message number, so it would miss the copy.
insert into postroad.message (
    seq, cause, accepted_at, sender, version, hops, id, channel, scope, source, type, kind, key,
    correlation_id, causation_id, content_type, headers, body, tenant, priority
)
select :copy, seq, postroad.now(), sender, version, hops, :id, :channel, :scope, source, :type, :kind, :key,
    correlation_id, causation_id, :content_type, :encoded_headers, :body, :tenant, priority
from postroad.message where seq = :number
    and not exists (select 1 from postroad.backlog_job where subscription = :subscription and verb <> 'replay')
returning 1;
