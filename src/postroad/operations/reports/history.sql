-- name: cause
-- A message that came by a broker knows its cause only by id.
select coalesce(m.cause, (select max(c.seq + 0) from postroad.message c
    where c.id = m.causation_id and c.seq + 0 < m.seq))
from postroad.message m where m.seq = :seq;

-- name: effects
select seq from postroad.message where cause is not null and cause in :messages limit :limit;

-- name: failures
select message, subscription, at, error, traceback from postroad.failure
where message in :messages order by id desc limit :limit;
