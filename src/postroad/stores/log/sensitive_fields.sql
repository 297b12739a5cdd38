-- name: all
select type, field from postroad.sensitive;

-- name: by_type_and_channel
select type, field from postroad.sensitive
union all
select c.name, s.field from postroad.channel c join postroad.sensitive s on s.type = c.type;

-- name: add
insert into postroad.sensitive values (:type, :field) on conflict do nothing;
