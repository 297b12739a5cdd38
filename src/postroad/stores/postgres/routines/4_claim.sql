-- Only a claim moves rows between `ready` and `held`, and claims of one subscription take turns.
-- Each is a single call, so a frozen worker cannot be left holding the lock. The functions that
-- `claim` calls run under its planner settings.

-- Commands that were sent before this subscription took their channel.
create or replace function postroad.unadopted(sub integer) returns table (row_id tid)
language sql stable as $$
    select d.ctid from postroad.adopter r,
        lateral (select ctid from postroad.delivery where awaits = r.topic offset 0) d
    where r.subscription = sub
$$;

create or replace function postroad.adopt(sub integer) returns void language plpgsql as $$
declare
    rekeys boolean := (select bool_or(r.rekeys) from postroad.route r where r.subscription = sub);
begin
    update postroad.delivery set
        subscription = sub,
        awaits = null,
        key = case when rekeys and not holds then '' else key end,
        state = case when state = 'dead' then state when due_at is null then 'ready' else 'scheduled' end
    where ctid = any (array(select row_id from postroad.unadopted(sub) limit 10000));
end $$;

-- Readies the messages that wait for one of these types with one of these keys. A queued message
-- will run anyway, and is left alone: moving its row would make its own claim miss it, and take the next.
create or replace function postroad.wake(sub integer, types text[], keys text[]) returns void
language plpgsql as $$
declare
    names text[] := array(select type || ' ' || key from unnest(types) as type, unnest(keys) as key);
begin
    with woken as (
        update postroad.delivery set
            awaits = null,
            holds = holds and state <> 'waiting',
            due_at = case when state <> 'waiting' then due_at end,
            state = case when state = 'waiting' then 'ready' else state end
        where ctid = any (array(
            select ctid from postroad.delivery where awaits = any (names) and state not in ('ready', 'held')
            for update skip locked
        ))
        returning subscription, key
    )
    insert into postroad.note (subscription, keys)
    select subscription, json_agg(key)::text from woken group by subscription;

    -- A row that was being settled is left for the next claim, as waiting for it could deadlock.
    insert into postroad.note (subscription, keys, handled_types)
    select sub, json_agg(substr(awaits, strpos(awaits, ' ') + 1))::text, to_json(types)::text
    from postroad.delivery where awaits = any (names) and state not in ('ready', 'held') having count(*) > 0;
end $$;

-- Applies the pending unblocks that commits have left in `note`, and returns the keys that may have come free.
create or replace function postroad.read_notes(sub integer, moment float8) returns text[]
language plpgsql as $$
declare
    notes postroad.note[];
    note postroad.note;
    keys text[] := '{}';
begin
    with taken as (delete from postroad.note n where n.subscription = sub returning n)
    select array_agg(n) into notes from taken;
    if notes is null then
        return keys;
    end if;

    keys := array(select json_array_elements_text(n.keys::json) from unnest(notes) n);
    if exists (select from postroad.delivery where awaits is not null) then
        foreach note in array notes loop
            continue when note.handled_types is null;
            perform postroad.wake(
                sub, array(select json_array_elements_text(note.handled_types::json)),
                array(select json_array_elements_text(note.keys::json))
            );
        end loop;
    end if;

    with total as (
        select sum(t.handled) as handled, sum(t.filtered) as filtered, sum(t.failed) as failed,
            sum(t.dead) as dead, sum(t.seconds) as seconds, sum(t.unspent) as unspent
        from unnest(notes) n, json_to_record(n.tally::json) as t (
            handled bigint, filtered bigint, failed bigint, dead bigint, seconds float8, unspent bigint
        )
        where n.tally is not null having count(*) > 0
    ), refunded as (
        update postroad.subscription s set next_run_at = s.next_run_at - total.unspent / s.rate
        from total where s.id = sub and s.rate is not null and total.unspent > 0
    )
    insert into postroad.statistics as t
    select sub, floor(moment / 60), handled, filtered, failed, dead, seconds from total
    on conflict (subscription, minute) do update set
        handled = t.handled + excluded.handled, filtered = t.filtered + excluded.filtered,
        failed = t.failed + excluded.failed, dead = t.dead + excluded.dead,
        seconds = t.seconds + excluded.seconds;
    return keys;
end $$;

-- Readies what has come due, and returns its keys. A delayed message joins the end of the queue, so
-- a timeout cannot overtake what was accepted before it.
create or replace function postroad.promote(sub integer, moment float8) returns text[]
language plpgsql as $$
declare
    keys text[];
begin
    with due as materialized (
        select ctid as row_id, case when state = 'scheduled' then nextval('postroad.seq') else position end as position
        from (
            select ctid, state, position from postroad.delivery
            where subscription = sub and due_at <= moment
            order by due_at, position limit 1000 for update skip locked
        ) as oldest
    ), promoted as (
        update postroad.delivery d set state = 'ready', holds = false, due_at = null, position = due.position
        from due where d.ctid = due.row_id
        returning d.key
    )
    select array_agg(key) into keys from promoted;
    return keys;
end $$;

-- Readies the first held messages of each key that nothing holds any more.
create or replace function postroad.release(sub integer, keys text[], capacity integer, size integer)
returns void language plpgsql as $$
begin
    keys := array(
        select k from (select distinct unnest(keys) collate "C") as freed (k)
        where exists (select from postroad.delivery where subscription = sub and key = k and state = 'held' offset 0)
            and not exists (select from postroad.delivery where subscription = sub and key = k and holds offset 0)
    );
    update postroad.delivery set state = 'ready' where ctid = any (array(
        select first.ctid from unnest(keys) as k, lateral (
            select ctid from postroad.delivery where subscription = sub and key = k and state = 'held'
            order by position limit greatest(1, least(release.size, capacity / greatest(1, cardinality(keys))))
        ) as first
    ));
end $$;

-- The head of the queue. A row is blocked if it lies behind its key's `barrier`. That is looked up only
-- where the key changes, as each lookup reads all of the key's running rows.
create or replace function postroad.line(sub integer, length integer)
returns table (row_id tid, "position" bigint, key text, size integer, is_suspect boolean, barrier bigint)
language sql stable as $$
    select row_id, position, key, size, crash_count > 0, case
        when key = previous_key then null
        when exists (select from postroad.delivery where subscription = sub and holds)
            and exists (select from postroad.delivery b where b.subscription = sub and b.key = d.key and b.holds offset 0)
        then 0
        when exists (select from postroad.delivery where subscription = sub and state = 'held') then coalesce((
            select h.position from postroad.delivery h where h.subscription = sub and h.key = d.key and h.state = 'held'
            order by h.position limit 1
        ), 9223372036854775807)
        else 9223372036854775807
    end
    from (
        select ctid as row_id, position, key, size, crash_count,
            lag(key) over (order by position rows current row) as previous_key
        from postroad.delivery where subscription = sub and state = 'ready' order by position limit length
    ) as d
$$;

-- Claims up to `batches` batches of about `size` messages. Batch n has the token `token + n`, and all
-- of a key's messages are in one batch.
create or replace function postroad.claim(
    sub integer, claimant bigint, token bigint, batches integer, size integer,
    lease float8, lookahead integer, max_bytes integer, max_body integer, burst float8
) returns table (
    "position" bigint, message bigint, claim bigint, key text, attempts integer, crash_count integer,
    sole_crash_count integer, interruptions integer, encoded_wait text, waiting_since float8, wait_until float8,
    claimed_at float8, id text, channel text, type text, source text, message_key text, version integer,
    body bytea, content_type text, encoded_headers text, correlation_id text, causation_id text, hops integer,
    accepted_at float8, expires_at float8, kind text, tenant text, priority smallint
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
#variable_conflict use_column
declare
    moment float8;
    limits postroad.subscription;
    freed text[];
    wanted integer;
    batch_size integer := size;
    head record;
    barrier bigint;
    passed tid[] := '{}';
    taken integer := 0;
    bytes bigint := 0;
    row_ids tid[] := '{}';
    keys text[] := '{}';
    tokens bigint[];
begin
    perform pg_advisory_xact_lock(x'706f7374'::integer, sub),
        -- A claim that is lost with the server only means that its settling is refused.
        set_config('synchronous_commit', 'off', true);
    moment := postroad.now();

    if exists (select from postroad.unadopted(sub)) then
        perform postroad.adopt(sub);
    end if;
    freed := postroad.read_notes(sub, moment);
    if exists (select from postroad.delivery where subscription = sub and due_at <= moment) then
        freed := freed || postroad.promote(sub, moment);
    end if;
    if exists (select from postroad.delivery where subscription = sub and state = 'held') then
        perform postroad.release(sub, freed, batches * batch_size, batch_size);
    end if;

    select s.* into limits from postroad.subscription s
    where s.id = sub and not s.paused
        and not exists (
            select from postroad.backlog_job j
            where j.subscription = sub or j.channel in (select topic from postroad.route where subscription = sub)
        )
        and exists (select from postroad.worker w where w.id = claimant and w.seen_at > moment - lease);
    if not found then
        return;
    end if;
    if limits.concurrency is not null then
        batches := least(batches, limits.concurrency - (
            select count(*) from (
                select distinct worker, claim from postroad.delivery where subscription = sub and claim is not null
            ) as running
        ));
    end if;
    wanted := batches * batch_size;
    if limits.rate is not null then
        limits.next_run_at := greatest(limits.next_run_at, moment - burst);
        wanted := least(wanted, floor((moment - limits.next_run_at) * limits.rate) + 1);
    end if;
    if wanted <= 0 then
        return;
    end if;

    for head in
        select * from postroad.line(sub, wanted + lookahead)
        -- In the same snapshot, or a command could overtake an earlier one that awaits adoption.
        where not exists (select from postroad.unadopted(sub))
    loop
        barrier := coalesce(head.barrier, barrier);
        if head.position > barrier then
            passed := passed || head.row_id;
            continue;
        end if;
        bytes := bytes + head.size;
        exit when head.size > max_body or taken > 0 and (head.is_suspect or bytes > max_bytes);
        taken := taken + 1;
        row_ids[taken] := head.row_id;
        keys[taken] := head.key;
        exit when head.is_suspect or taken = wanted;
    end loop;
    if passed <> '{}' and lookahead > 0 then
        update postroad.delivery set state = 'held' where ctid = any (passed);
    end if;
    if taken = 0 then
        return;
    end if;

    tokens := array_fill(token, array[taken]);
    if batches > 1 and taken > 1 then
        select array_agg(row_id), array_agg(token + batch) into row_ids, tokens from (
            select row_id, (dense_rank() over (order by first) - 1) % batches as batch from (
                select row_id, row_number() over of_key as nth, first_value(place) over of_key as first
                from unnest(row_ids, keys) with ordinality as picked (row_id, key, place)
                window of_key as (partition by key collate "C", case when key is null then place end order by place)
            ) as ranked
            where nth <= batch_size
        ) as dealt;
    end if;
    if limits.rate is not null then
        update postroad.subscription s set next_run_at = limits.next_run_at + cardinality(row_ids) / s.rate
        where s.id = sub;
    end if;

    return query
    with claimed as (
        update postroad.delivery d set state = 'running', holds = d.key is not null, worker = claimant, claim = t.claim
        from (select unnest(row_ids), unnest(tokens)) as t (row_id, claim) where d.ctid = t.row_id
        returning d.*
    )
    select d.position, d.message, d.claim, d.key::text, d.attempts, d.crash_count, d.sole_crash_count, d.interruptions,
        d.awaits::text, d.waiting_since, d.wait_until, moment, m.id::text, m.channel::text, m.type::text, m.source,
        m.key::text, m.version, m.body, m.content_type, m.headers, m.correlation_id::text, m.causation_id::text,
        case when d.revived then 0 else m.hops end, m.accepted_at, case when not d.revived then m.expires_at end,
        m.kind, m.tenant::text, m.priority
    from claimed d, lateral (select * from postroad.message m where m.seq = d.message offset 0) m;
end $$;

-- The subscriptions on which a claim would have something to do.
create or replace function postroad.with_work(subs integer[]) returns setof integer language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    moment float8 := postroad.now();
begin
    return query select s.id from postroad.subscription s where s.id = any (subs) and (
        exists (select from postroad.note where subscription = s.id offset 0)
        or not s.paused and s.next_run_at < moment + 0.2
            and exists (select from postroad.delivery where subscription = s.id and state = 'ready' offset 0)
        or exists (select from postroad.delivery where subscription = s.id and due_at <= moment offset 0)
        or exists (select from postroad.unadopted(s.id) offset 0)
    );
end $$;
