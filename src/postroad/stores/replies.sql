-- name: latest
-- A reply's id begins with its request's token and a colon, so the identity index finds it.
select id, type, source, version, body, content_type from postroad.message
where id > :after and id < :before and channel = :channel order by id desc limit 1;
