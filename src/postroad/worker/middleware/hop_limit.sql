-- name: cause
-- A message that came through a broker names its cause only by id.
select m.channel, s.name, coalesce(m.cause, (select max(seq) from postroad.message where id = m.causation_id))
from postroad.message m left join postroad.subscription s on s.id = m.sender where m.seq = :seq;
