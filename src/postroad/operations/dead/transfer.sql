-- name: exported
select source, correlation_id, causation_id, headers from postroad.message where seq = :seq;

-- name: state
select state from postroad.delivery where message = :seq and subscription + 0 = :subscription;

-- name: history
select subscription, verb from postroad.action where message = :seq order by id;

-- name: was_edited
select 1 from postroad.action where original is not null and original = :seq and subscription = :subscription;

-- name: insert_message
insert into postroad.message (
    seq, accepted_at, version, hops, id, channel, scope, source, type, kind, key, correlation_id, causation_id,
    content_type, headers, body
) values (
    :seq, postroad.now(), :version, 0, :id, :channel, :scope, :source, :type, :kind, :key, :correlation_id,
    :causation_id, :content_type, :headers, :body
);

-- name: insert_letter
-- It holds nothing, since its key has gone on without it.
insert into postroad.delivery (
    message, subscription, position, size, attempts, announced, state, key, awaits, reason, error, died_at
)
select seq, :subscription, seq, coalesce(length(body), 0), :attempts, true, 'dead',
    case when :sorts then '' else key end, case when :subscription = 0 then channel end, :reason, :error, :died_at
from postroad.message where seq = :seq;
