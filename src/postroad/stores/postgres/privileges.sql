-- name: secure_send
-- So that a sender in SQL needs no right on any table, and cannot read other messages.
alter function postroad.send(text, jsonb, text, text, interval, interval, jsonb, text, text, text, text, integer)
    security definer set search_path = pg_catalog, pg_temp;

-- name: restrict_send
revoke all on function postroad.send(text, jsonb, text, text, interval, interval, jsonb, text, text, text, text, integer)
    from public;

-- name: app
grant usage on schema postroad to ROLE;
grant select, insert, update, delete on all tables in schema postroad to ROLE;
grant usage, select, update on all sequences in schema postroad to ROLE;
grant execute on all routines in schema postroad to ROLE;

-- name: app_maintenance
grant maintain on postroad.delivery, postroad.queue_change to ROLE;

-- name: sender
grant usage on schema postroad to ROLE;
grant execute on function postroad.send(text, jsonb, text, text, interval, interval, jsonb, text, text, text, text, integer)
    to ROLE;

-- name: monitor
grant usage on schema postroad to ROLE;
grant select on all tables in schema postroad to ROLE;
