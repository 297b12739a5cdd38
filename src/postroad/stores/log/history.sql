-- name: history
select m.seq, m.type, m.accepted_at, m.body, s.name, d.state, d.error,
    coalesce(d.died_at, (select max(o.at) from postroad.outcome o where o.message = m.seq)), d.revived,
    d.message is not null and exists (
        select 1 from postroad.running r where r.subscription = d.subscription and r.message = m.seq
    )
from postroad.message m left join postroad.delivery d on d.message = m.seq
left join postroad.subscription s on s.id = d.subscription
where m.id = :id or (m.id > :after and m.id < :before) order by m.seq + 0;
