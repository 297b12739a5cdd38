-- name: requests
select seq, id, channel, type, kind, source, scope, key, version, headers, correlation_id, hops, tenant, priority
from postroad_message where seq in (select value from json_each(?)) and instr(headers, '"replyto":') > 0;

-- name: still_awaited
-- The PostgreSQL routine of this name explains it.
select seq from postroad_message m where seq in (select value from json_each(?)) and instr(headers, '"replyto":') > 0
    and not (instr(headers, '"replyto":"postroad.private.') > 0 and m.correlation_id is not null and m.correlation_id = coalesce((
        select coalesce(c.correlation_id, c.id) from postroad_message c where c.seq = m.cause
    ), ''))
    and not exists (select 1 from postroad_delivery where message = m.seq and recipients > 0)
    and not exists (
        select 1 from postroad_message a where a.cause = m.seq and a.channel || '' = json_extract(m.headers, '$.replyto')
            and not exists (select 1 from postroad_outcome where message = a.seq and outcome = 'cancelled')
    );
