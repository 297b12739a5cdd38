create or replace function postroad.refuse_commit() returns void language plpgsql as $$
begin
    raise exception using errcode = 'PR002', message = 'a handler cannot commit `db`';
end $$;

-- Starts a handler's transaction. A commit runs every holdable cursor, so until the worker closes
-- this one, no driver can commit. The name lets a takeover find the transaction behind a pooler.
create or replace function postroad.guard(name text) returns void language plpgsql as $$
begin
    perform set_config('application_name', name, true);
    execute 'declare postroad_guard cursor with hold for select postroad.refuse_commit()';
end $$;

create or replace function postroad.write_state(sub integer, moment float8, cleared json, writes json)
returns void language plpgsql as $$
begin
    delete from postroad.state where ctid = any (array(
        select s.ctid from json_array_elements_text(cleared) as k,
            lateral (select ctid from postroad.state where subscription = sub and key = k offset 0) s
    ));
    with w as (
        select * from json_to_recordset(writes) as w (key text, part text, value text, label text, keep float8)
    ), deleted as (
        delete from postroad.state where ctid = any (array(
            select s.ctid from w, lateral (
                select ctid from postroad.state where subscription = sub and key = w.key and part = w.part offset 0
            ) s
            where w.value is null
        ))
    )
    insert into postroad.state
    select sub, key, part, decode(value, 'base64'), label, moment, moment + keep from w where value is not null
    on conflict (subscription, key, part) do update
    set value = excluded.value, label = excluded.label, expires_at = excluded.expires_at;
end $$;

create or replace function postroad.read_state(sub integer, wanted text)
returns table (key text, part text, value bytea) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return query select s.key::text, s.part::text, s.value
    from (select pair->>0 as key, pair->>1 as part from json_array_elements(wanted::json) as pair) w, lateral (
        select * from postroad.state s where s.subscription = sub and s.key = w.key and s.part = w.part
        union all
        select * from postroad.state s where s.subscription = sub and s.key = w.key and w.part is null
        offset 0
    ) s;
end $$;

-- Records what became of claimed messages, or fails as a whole if one claim is no longer the worker's.
-- It joins `delivery` to nothing, since a plan made for an empty queue would walk the whole backlog.
create or replace function postroad.settle(
    sub integer, claimant bigint, finished bigint[], claims bigint[], kept bigint[], outcomes text,
    effects text, keys text, handled_types text, tally text
) returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    moment float8 := postroad.now();
    by_message jsonb;
    settled integer;
begin
    with gone as (
        delete from postroad.delivery where message = any (finished) and -subscription = -sub and worker = claimant
        returning message, claim
    )
    select count(*) into settled from (table gone intersect select unnest(finished), unnest(claims)) as own;

    if kept <> '{}' then
        by_message := outcomes::jsonb;
        with changed as (
            update postroad.delivery d set (
                state, due_at, key, holds, worker, claim, attempts, crashes, suspicion, interruptions,
                awaits, waiting_since, wait_until, reason, error, died_at
            ) = (
                select case when o.second_look is null or d.awaits = o.awaits then o.state else 'retrying' end,
                    moment + case when o.second_look is null or d.awaits = o.awaits then o.delay else o.second_look end,
                    o.key, o.holds is true, null::bigint, null::bigint, o.attempts,
                    case when o.suspicion > 0 then d.crashes else 0 end,
                    coalesce(o.suspicion, 0), coalesce(o.interruptions, 0),
                    o.awaits, o.waiting_since, o.wait_until, o.reason, coalesce(o.error, d.error),
                    case when o.state = 'dead' then moment end
                from jsonb_to_record(by_message->d.message::text) as o (
                    state text, key text, holds boolean, delay float8, attempts integer, suspicion integer,
                    interruptions integer, awaits text, waiting_since float8, wait_until float8,
                    second_look float8, reason text, error text
                )
            )
            where d.message = any (kept) and -d.subscription = -sub and d.worker = claimant
                and d.claim is not distinct from (by_message->d.message::text->'claim')::bigint
            returning d.message, by_message->d.message::text as outcome
        ), failures as (
            insert into postroad.failure (message, subscription, at, error, traceback)
            select message, sub, moment, outcome->>'error', outcome->>'traceback' from changed
            where outcome->>'error' is not null
        )
        select settled + count(*) into settled from changed;
    end if;
    if settled < cardinality(finished) + cardinality(kept) then
        raise exception using errcode = 'PR001', message = 'the claim was taken over';
    end if;

    if effects is not null then
        perform postroad.write_state(sub, moment, effects::json->'cleared', effects::json->'writes');
        update postroad.delivery set state = 'ready', holds = false, awaits = null, due_at = null
        where ctid = any (array(
            select ctid from postroad.delivery
            where awaits = any (array(select json_array_elements_text(effects::json->'wakes')))
                and subscription + 0 = sub and state = 'waiting'
            for update
        ));
        delete from postroad.delivery where ctid = any (array(
            select d.ctid from json_array_elements_text(effects::json->'cancelled') as timer,
                lateral (select seq from postroad.message where id = timer offset 0) m,
                lateral (
                    select ctid from postroad.delivery
                    where message = m.seq and -subscription = -sub and state = 'scheduled' for update skip locked
                ) d
        ));
    end if;

    insert into postroad.note (subscription, keys, handled_types, tally) values (sub, keys, handled_types, tally);
end $$;

-- Ends a handler's transaction, after its settings have been reset: stores what it sent, and settles.
create or replace function postroad.acknowledge(
    name text, messages text, sub integer, claimant bigint, finished bigint[], claims bigint[], kept bigint[],
    outcomes text, effects text, keys text, handled_types text, tally text
) returns void language plpgsql as $$
begin
    if current_setting('transaction_read_only') = 'on' and current_setting('default_transaction_read_only') = 'off'
        and not pg_is_in_recovery()
    then
        raise exception using errcode = 'PR003', message = 'the handler made its transaction read-only';
    end if;
    name := set_config('application_name', name, true);
    if messages is not null then
        messages := postroad.enqueue(messages);
    end if;
    perform postroad.settle(sub, claimant, finished, claims, kept, outcomes, effects, keys, handled_types, tally);
end $$;
