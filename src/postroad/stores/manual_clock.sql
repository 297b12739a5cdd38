-- name: take_clock
select pg_try_advisory_xact_lock(x'706f7374'::integer, -1);

-- name: definition
select pg_get_functiondef('postroad.now()'::regprocedure);

-- name: stop_at
create or replace function postroad.now() returns float8 language sql volatile as $$
    select case
        when pg_try_advisory_xact_lock_shared(x'706f7374'::integer, -1) then date_part('epoch', clock_timestamp())
        else '{moment}'::float8
    end
$$;
