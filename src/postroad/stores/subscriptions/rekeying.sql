-- name: lock_claims
select pg_advisory_xact_lock(x'706f7374'::integer, :id);

-- name: unfinished
-- Commands that wait for a handler are included, as they are about to join the backlog.
select d.message, d.subscription, d.key, d.claim from postroad.delivery d
where d.subscription = :id or d.subscription = 0 and exists (
    select 1 from postroad.message m where m.seq = d.message and m.channel in :channels
);

-- name: any_unfinished
select 1 from postroad.delivery where subscription in (0, :id) limit 1;

-- name: messages
select seq as message, id, channel, type, source, key as message_key, version, body, content_type,
    headers as encoded_headers, correlation_id, causation_id, hops, accepted_at, expires_at, kind
from postroad.message where seq in :messages;

-- name: is_paused
select paused from postroad.subscription where id = :id;

-- name: set_key
-- A message without a key blocked nothing, so it starts to. The next claim holds again what must be held.
update postroad.delivery set
    holds = case when key is not null then holds and :is_keyed else
        state = 'retrying' or state = 'waiting' and subscription <> 0
        or state = 'dead' and :dead_holds and reason not in ('expired', 'conflict', 'late')
    end,
    turn = case when state = 'held' then position else turn end,
    state = case when state = 'held' then 'ready' else state end,
    key = :key
where message in :messages and -subscription = -cast(:subscription as integer);
