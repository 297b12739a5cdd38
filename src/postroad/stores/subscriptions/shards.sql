-- name: recorded
select share, token from postroad.share where bus = :bus;

-- name: has_sent
select 1 from postroad.message where source = :bus limit 1;

-- name: record
insert into postroad.share values (:bus, :share, :token) on conflict (bus) do nothing;
