-- name: sensitive
select type, field from postroad.sensitive
union all
select c.name, s.field from postroad.channel c join postroad.sensitive s on s.type = c.type;

-- name: body
select body from postroad.message where seq = :seq;
