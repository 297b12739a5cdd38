-- name: get
select value from postroad.console_state where name = :name and expires_at > postroad.now();

-- name: starting_with
select value from postroad.console_state where name > :start and name < :end and expires_at > postroad.now();

-- name: add
insert into postroad.console_state as s values (:name, :value, postroad.now() + :seconds)
on conflict (name) do update set value = excluded.value, expires_at = excluded.expires_at
where s.expires_at <= postroad.now() returning 1;

-- name: set
insert into postroad.console_state values (:name, :value, postroad.now() + :seconds)
on conflict (name) do update set value = excluded.value, expires_at = excluded.expires_at;

-- name: delete
delete from postroad.console_state where name = :name;
