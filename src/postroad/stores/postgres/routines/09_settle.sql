-- A handler's transaction holds a cursor over this, as a commit runs every holdable cursor to its end.
-- So until the worker closes that, no driver can commit.
create or replace function postroad.refuse_commit() returns void language plpgsql as $$
begin
    raise exception using errcode = 'PR002', message = 'a handler cannot commit `db`';
end $$;

-- A call costs the server half as much as a select, and this one is made after every message.
create or replace procedure postroad.release_session_locks() language plpgsql as $$
declare
    nothing text := pg_advisory_unlock_all();
begin
end $$;

create or replace function postroad.write_state(sub integer, moment float8, cleared json, writes json)
returns void language plpgsql as $$
declare
    cleared_key text;
begin
    -- One key at a time, since a plan for a list of keys may read all of the subscription's state.
    -- Not by row id, which a cancellation that marks one of these rows meanwhile would change.
    for cleared_key in select json_array_elements_text(cleared) loop
        delete from postroad.state where subscription = sub and key = cleared_key;
    end loop;
    with w as (
        select * from json_to_recordset(writes) as w (
            key text, part text, value text, label text, keep float8, correlation_id text
        )
    ), deleted as (
        delete from postroad.state where ctid = any (array(
            select s.ctid from w, lateral (
                select ctid from postroad.state where subscription = sub and key = w.key and part = w.part offset 0
            ) s
            where w.value is null
        ))
    )
    insert into postroad.state
    select sub, key, part, decode(value, 'base64'), label, moment, moment + keep, correlation_id
    from w where value is not null
    on conflict (subscription, key, part) do update
    set value = excluded.value, label = excluded.label, expires_at = excluded.expires_at,
        correlation_id = excluded.correlation_id;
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
    effects text, oldest bigint, keys text, handled_types text, statistics text
) returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    moment float8 := postroad.now();
    by_message jsonb;
    settled integer;
    requeued bigint[] := kept;
    cancelled bigint[];
begin
    -- This comes before any delivery is locked, which is also the order of a cancellation.
    if effects is not null then
        perform postroad.require_uncancelled(sub, array(select json_array_elements_text(effects::json->'guarded')));
    end if;
    with gone as (
        delete from postroad.delivery where message = any (finished) and -subscription = -sub and worker = claimant
        returning message, claim, is_cancelled
    )
    select count(*), array(select message from gone where is_cancelled) into settled, cancelled
    from (select message, claim from gone intersect select unnest(finished), unnest(claims)) as own;

    if kept <> '{}' then
        by_message := outcomes::jsonb;
        with changed as (
            update postroad.delivery d set (
                turn, origin, priority, state, due_at, key, holds, worker, claim, attempts, sole_crash_count, crash_count, interruptions,
                awaits, waiting_since, wait_until, reason, error, died_at
            ) = (
                select case when o.state = 'ready' then coalesce(d.turn, d.position) end,
                    case when o.state = 'ready' then d.origin else :NEW end,
                    case when o.key is not distinct from d.key then d.priority else (  -- its old key may have lifted it
                        select priority from postroad.message where seq = d.message
                    ) end,
                    case when o.recheck_after is null or d.awaits = o.wait then o.state else 'retrying' end,
                    moment + case when o.recheck_after is null or d.awaits = o.wait then o.delay else o.recheck_after end,
                    o.key, o.holds is true, null::bigint, null::bigint, o.attempts,
                    case when o.crash_count > 0 then d.sole_crash_count else 0 end,
                    coalesce(o.crash_count, 0), coalesce(o.interruptions, 0),
                    o.wait, o.waiting_since, o.wait_until, o.reason, coalesce(o.error, d.error),
                    case when o.state = 'dead' then moment end
                from jsonb_to_record(by_message->d.message::text) as o (
                    state text, key text, holds boolean, delay float8, attempts integer, crash_count integer,
                    interruptions integer, wait text, waiting_since float8, wait_until float8,
                    recheck_after float8, reason text, error text
                )
            )
            where d.message = any (kept) and -d.subscription = -sub and d.worker = claimant
                and d.claim is not distinct from (by_message->d.message::text->'claim')::bigint
            returning d.message, d.is_cancelled, by_message->d.message::text as outcome
        ), failures as (
            insert into postroad.failure (message, subscription, at, error, traceback)
            select message, sub, moment, outcome->>'error', outcome->>'traceback' from changed
            where outcome->>'error' is not null
        )
        select settled + count(*), cancelled || array_agg(message) filter (where is_cancelled)
        into settled, cancelled from changed;
    end if;
    if settled < cardinality(finished) + cardinality(kept) then
        raise exception using errcode = 'PR001', message = 'the claim was taken over';
    end if;

    if effects is not null then
        perform postroad.write_state(sub, moment, effects::json->'cleared', effects::json->'writes');
        with woken as (
            update postroad.delivery set state = 'ready', turn = position, holds = false, awaits = null, due_at = null
            where ctid = any (array(
                select ctid from postroad.delivery
                where awaits = any (array(select json_array_elements_text(effects::json->'wakes')))
                    and subscription + 0 = sub and state = 'waiting'
                for update
            ))
            returning message, key, position
        )
        select requeued || array_agg(message), (keys::jsonb || coalesce(jsonb_agg(key), '[]'))::text,
            case when count(*) = 0 then oldest end
        into requeued, keys, oldest from woken;
        with timers as (
            delete from postroad.delivery where ctid = any (array(
                select d.ctid from json_array_elements_text(effects::json->'cancelled') as timer,
                    lateral (select seq from postroad.message where id = timer offset 0) m,
                    lateral (
                        select ctid from postroad.delivery
                        where message = m.seq and -subscription = -sub and state = 'scheduled' for update skip locked
                    ) d
            ))
            returning message
        )
        insert into postroad.outcome
        select message, sub, moment, 'cancelled' from timers
        union all select key::bigint, sub, moment, value from json_each_text(effects::json->'outcomes')
        on conflict do nothing;
        if json_array_length(effects::json->'resolved') > 0 then
            with letters as (
                delete from postroad.delivery where -subscription = -sub and state || '' = 'dead'
                    and message = any (array(select json_array_elements_text(effects::json->'resolved')::bigint))
                returning message
            )
            insert into postroad.outcome select message, sub, moment, 'filtered' from letters on conflict do nothing;
        end if;
        if json_array_length(effects::json->'abandoned') > 0 then
            perform postroad.withdraw_requests(sub, effects::json->'abandoned');
        end if;
    end if;
    if cancelled <> '{}' then
        perform postroad.withdraw_effects(sub, cancelled, keys);
    end if;

    insert into postroad.queue_change (subscription, oldest, messages, keys, handled_types, statistics)
    values (sub, oldest, to_json(nullif(requeued, '{}')), keys, handled_types, statistics);
end $$;

-- What `enqueue` and `settle` do for the usual transaction: one message finished, and at most one sent.
-- PostgreSQL sets each expression up anew in every transaction, so the general way costs twice as much.
create or replace procedure postroad.acknowledge(
    sub integer, claimant bigint, finished bigint, token bigint, oldest bigint, keys text, handled_types text,
    statistics text, sent text
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    was_cancelled boolean;
begin
    if sent is not null then
        sent := postroad.accept(json_populate_record(null::postroad.outgoing, sent::json), postroad.now());
    end if;
    with gone as (
        delete from postroad.delivery
        where message = finished and -subscription = -sub and worker = claimant and claim = token returning is_cancelled
    )
    insert into postroad.queue_change (subscription, oldest, keys, handled_types, statistics)
    select sub, oldest, keys, handled_types, statistics from gone returning (table gone) into was_cancelled;
    if was_cancelled is not false then
        if not found then
            raise exception using errcode = 'PR001', message = 'the claim was taken over';
        end if;
        perform postroad.withdraw_effects(sub, array[finished], '[]');
    end if;
end $$;
