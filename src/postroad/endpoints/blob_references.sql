-- name: end_of_page
select max(seq) from (select seq from postroad.message where seq > :after order by seq limit :step) as page;

-- name: messages
select body, headers from postroad.message
where seq > :after and seq <= :last and (mention_in(body) > 0 or headers like :like);

-- name: state
select subscription, key, part, case when mention_in(value) > 0 then value end from postroad.state
where (subscription, key, part) > (:subscription, :key, :part)
order by subscription, key, part limit :step;

-- name: buses
select name from postroad.bus;
