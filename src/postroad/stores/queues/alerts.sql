-- name: unannounced
select d.message, d.subscription, d.died_at, m.sender, m.headers, m.type,
    m.id, coalesce(s.bus, ''), coalesce(s.name, ''), m.channel, m.key, d.reason, d.error, d.attempts
from (
    select * from postroad.delivery where died_at is not null and not announced order by died_at limit :step
) as d
join postroad.message m on m.seq = d.message left join postroad.subscription s on s.id = d.subscription
order by d.died_at, d.message;

-- name: mark
-- Not if it was retried meanwhile and has died again.
update postroad.delivery set announced = true
where message = :message and subscription + 0 = :subscription and died_at + 0 = :died_at;

-- name: erased
select message, subscription from postroad.outcome where message in :messages and outcome = 'erased';
