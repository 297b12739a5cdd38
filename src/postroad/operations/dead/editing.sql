-- name: message
select id, channel, scope, type, kind, key, version, content_type, body from postroad.message where seq = :seq;

-- name: channel_type
select type from postroad.channel where name = :channel;

-- name: with_identity
select seq from postroad.message where id = :id and channel = :channel and scope = :scope;

-- name: next_number_sqlite
update postroad.store set last_seq = last_seq + 1 returning last_seq;

-- name: next_number_postgresql
select nextval('postroad.seq');

-- name: copy
-- A hand-over or removal that is under way stops at a number, and would pass a later one by.
insert into postroad.message (
    seq, cause, accepted_at, sender, version, hops, id, channel, scope, source, type, kind, key,
    correlation_id, causation_id, content_type, headers, body
)
select :copy, seq, postroad.now(), sender, version, hops, :id, channel, :scope, source, type, kind, :key,
    correlation_id, causation_id, :content_type, headers, :body
from postroad.message where seq = :seq
    and not exists (select 1 from postroad.reshaping where subscription = :subscription and verb <> 'replay')
returning 1;

-- name: point_at_copy
update postroad.delivery set message = :copy, size = :size, key = :key, holds = :holds
where message = :seq and subscription + 0 = :subscription and state || '' = 'dead' returning 1;
