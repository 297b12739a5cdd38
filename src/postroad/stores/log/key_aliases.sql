-- name: read
select part, key, value from postroad.state where subscription = 0 and key in :keys;

-- name: unfinished
select id from postroad.message m
where id in :ids and exists (select 1 from postroad.delivery where message = m.seq);

-- name: write_postgresql
insert into postroad.state (subscription, key, part, value, created_at, expires_at)
select 0, each->>0, each->>1, convert_to(each->>2, 'utf8'), postroad.now(), postroad.now() + :lifetime
from json_array_elements(cast(:rows as json)) as each
on conflict (subscription, key, part) do update set value = excluded.value, expires_at = excluded.expires_at;

-- name: write_sqlite
insert into postroad.state (subscription, key, part, value, created_at, expires_at)
select 0, json_extract(value, '$[0]'), json_extract(value, '$[1]'), cast(json_extract(value, '$[2]') as blob),
    postroad.now(), postroad.now() + :lifetime
from json_each(:rows) where true
on conflict (subscription, key, part) do update set value = excluded.value, expires_at = excluded.expires_at;

-- name: restore
insert into postroad.state (subscription, key, part, value, created_at, expires_at)
values (0, :key, :place, :value, postroad.now(), postroad.now() + :lifetime);
