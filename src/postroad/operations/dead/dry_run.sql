-- name: delivery
select id, channel, type, source, key, version, body, content_type, headers, correlation_id, causation_id, hops,
    accepted_at, null as expires_at, kind
from postroad.message where seq = :seq;
