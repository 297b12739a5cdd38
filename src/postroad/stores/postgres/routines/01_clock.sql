create or replace function postroad.now() returns float8 language sql volatile
as $$ select date_part('epoch', clock_timestamp()) $$;
