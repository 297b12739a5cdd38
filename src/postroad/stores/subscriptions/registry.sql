-- name: buses
select name from postroad.bus;

-- name: listeners
select s.id, s.declaration from postroad.route r join postroad.subscription s on s.id = r.subscription
where r.topic = :channel;
