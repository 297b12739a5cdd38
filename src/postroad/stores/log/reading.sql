-- name: latest_reply
-- A reply's id begins with its request's token and a colon, so the identity index finds it.
-- If the request has been accepted anew, as with `replace=True`, what came before that answered the earlier one.
select id, type, source, version, body, content_type, tenant, priority, erased_at from postroad.message
where id > :after and id < :before and channel = :channel and seq + 0 > (
    select coalesce(max(seq + 0), 0) from postroad.message
    where id = :id and channel = :sent_to and scope not like ' %' and headers like :has_token
)
order by id desc limit 1;

-- name: known_prefixes_sqlite
select value from json_each(:prefixes) as prefix where exists (
    select 1 from postroad.message where id >= prefix.value and id < prefix.value || '~' and channel = :channel
);

-- name: known_prefixes_postgresql
select value from json_array_elements_text(cast(:prefixes as json)) as prefix where exists (
    select 1 from postroad.message where id >= prefix.value and id < prefix.value || '~' and channel = :channel
    offset 0
);

-- name: cause
-- A message that came through a broker names its cause only by id.
select m.channel, s.name, coalesce(m.cause, (select max(seq) from postroad.message where id = m.causation_id))
from postroad.message m left join postroad.subscription s on s.id = m.sender where m.seq = :seq;

-- name: tenants
select seq, tenant from postroad.message where seq in :numbers;

-- name: of_type
-- A conflict is kept under a scope that starts with a space.
select channel, version, body from postroad.message
where type = :type and scope not like ' %' and erased_at is null order by seq;

-- name: as_sent
select id, channel, type, kind, source, scope, key, version, body, content_type from postroad.message where seq = :seq;

-- name: end_of_page
select max(seq) from (select seq from postroad.message where seq > :after order by seq limit :step) as page;

-- name: messages_containing
select body, headers from postroad.message
where seq > :after and seq <= :last and (position_in(body) > 0 or headers like :like);

-- name: state_containing
select subscription, key, part, case when position_in(value) > 0 then value end from postroad.state
where (subscription, key, part) > (:subscription, :key, :part)
order by subscription, key, part limit :step;
