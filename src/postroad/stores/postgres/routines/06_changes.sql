-- What a claim does first: it acts on the changes that commits have recorded, and on the timers that are due.

create or replace function postroad.adopt(sub integer) returns void language plpgsql as $$
declare
    rekeys boolean := (select bool_or(r.rekeys) from postroad.route r where r.subscription = sub);
begin
    with adopted as (
        update postroad.delivery set
            subscription = sub,
            awaits = null,
            key = case when rekeys and not holds then '' else key end,
            state = case when state = 'dead' then state when due_at is null then 'ready' else 'scheduled' end,
            turn = case when state <> 'dead' and due_at is null then position end
        where ctid = any (array(select row_id from postroad.unadopted(sub) limit :ADOPTION_STEP))
        returning message, key
    )
    insert into postroad.queue_change (subscription, keys, messages)
    select sub, json_agg(distinct key)::text, json_agg(message)::text from adopted;
end $$;

-- Readies the messages that wait for one of these types with one of these keys. A queued message
-- will run anyway, and is left alone: moving its row would make its own claim miss it, and take the next.
create or replace function postroad.wake(sub integer, types text[], keys text[]) returns void
language plpgsql as $$
declare
    names text[] := array(select type || ' ' || key from unnest(types) as type, unnest(keys) as key);
begin
    if not exists (select from postroad.delivery where awaits = any (names)) then
        return;
    end if;
    with woken as (
        update postroad.delivery set
            awaits = null,
            holds = holds and state <> 'waiting',
            due_at = case when state <> 'waiting' then due_at end,
            turn = case when state = 'waiting' then position else turn end,
            state = case when state = 'waiting' then 'ready' else state end
        where ctid = any (array(
            select ctid from postroad.delivery
            where awaits = any (names) and (claim is not null or state not in ('ready', 'held'))
            for update skip locked
        ))
        returning subscription, message, key
    )
    insert into postroad.queue_change (subscription, keys, messages)
    select subscription, json_agg(key)::text, json_agg(message)::text from woken group by subscription;

    -- A row that was being settled is left for the next claim, as waiting for it could deadlock.
    insert into postroad.queue_change (subscription, keys, handled_types)
    select sub, json_agg(substr(awaits, strpos(awaits, ' ') + 1))::text, to_json(types)::text
    from postroad.delivery where awaits = any (names) and (claim is not null or state not in ('ready', 'held'))
    having count(*) > 0;
end $$;

-- Adds up what settlements report, and gives back the rate that messages were claimed under and did not use.
create or replace function postroad.count_settled(
    inout q postroad.queue_state, reports text[]
) language plpgsql as $$
declare
    clock float8 := q.written_at + q.skew;
    refunds record;
begin
    insert into postroad.statistics as t (subscription, minute, second, part, handled, filtered, failed, dead, seconds)
    select q.subscription, floor(q.written_at / 60), floor(q.written_at / 2)::bigint % 30 * 2, q.version / 64,
        coalesce(sum(handled), 0), coalesce(sum(filtered), 0), coalesce(sum(failed), 0), coalesce(sum(dead), 0),
        coalesce(sum(seconds), 0)
    from json_to_recordset(('[' || array_to_string(reports, ',') || ']')::json)
        as (handled bigint, filtered bigint, failed bigint, dead bigint, seconds float8)
    on conflict (subscription, minute, second, part) do update set
        handled = t.handled + excluded.handled, filtered = t.filtered + excluded.filtered,
        failed = t.failed + excluded.failed, dead = t.dead + excluded.dead, seconds = t.seconds + excluded.seconds;
    if q.rate is null and q.tenant_rate is null then
        return;
    end if;

    select array_agg(tenant) as tenants, array_agg(-count) as counts, sum(count) as total into refunds from (
        select tenant, sum(count::bigint)::bigint
        from unnest(reports) as report, json_each_text(report::json->'unspent_by_tenant') as each (tenant, count)
        group by tenant
    ) as each (tenant, count);
    q.next_run_at := q.next_run_at - coalesce(refunds.total / q.rate, 0);
    if q.tenant_rate is not null and refunds.total > 0 then
        perform postroad.spend_tenant_rate(q.subscription, clock, q.tenant_rate, refunds.tenants, refunds.counts);
        update postroad.subqueue set ready_at = clock
        where tenant = any (refunds.tenants) and subscription = q.subscription and ready_at > clock and first_turn >= 0;
        q.ready_at := case when q.ready_at is not null then least(q.ready_at, clock) end;
    end if;
end $$;

-- Returns how many changes it applied. If that is a full step, more may be pending.
create or replace function postroad.apply_changes(
    inout q postroad.queue_state, size integer, out applied integer
) language plpgsql as $$
declare
    snapshot pg_snapshot := pg_current_snapshot();  -- taken first, so that it covers nothing that is left unread
    clock float8 := q.written_at + q.skew;
    changes record;
    sent record;
    handled record;
    freed text[];
begin
    with taken as (
        delete from postroad.queue_change where ctid = any (array(
            select row_id from postroad.pending_changes(q.subscription, q.changes_from, q.changes_open)
            limit :CHANGES_STEP
        ))
        returning *
    )
    select count(*), min(due_at) as due_at,
        min(oldest) filter (where subqueues is not null) as oldest_sent,
        min(coalesce(oldest, 0)) filter (where keys is not null) as oldest_freed,
        array_agg(subqueues) filter (where subqueues is not null) as subqueues,
        array_agg(messages) filter (where messages is not null) as messages,
        array_agg(keys) filter (where keys is not null) as keys,
        array_agg(handled_types) filter (where keys is not null) as handled_types,
        array_agg(statistics) filter (where statistics is not null) as statistics
    into changes from taken;
    applied := changes.count;
    if applied < :CHANGES_STEP then
        q.changes_from := pg_snapshot_xmax(snapshot);
        -- A snapshot leaves out its own transaction, which may yet record a change.
        q.changes_open := array(
            select pg_snapshot_xip(snapshot)
            union all select own from pg_current_xact_id_if_assigned() as own where own < q.changes_from
        );
    end if;
    if applied = 0 then
        return;
    end if;

    q.due_from := least(q.due_from, changes.due_at);
    if changes.subqueues is not null then
        q.oldest := least(q.oldest, changes.oldest_sent);
        q.indexed_upto := least(q.indexed_upto, changes.oldest_sent - 1);
        select array_agg((each->0)::smallint) as priorities, array_agg(:NEW::smallint) as origins,
            array_agg(each->>1) as tenants, array_agg((each->2)::bigint) as turns
        into sent from unnest(changes.subqueues) as listed, jsonb_array_elements(listed::jsonb) as each;
        q := postroad.activate(q, clock, sent.priorities, sent.origins, sent.tenants, sent.turns);
    end if;
    if changes.messages is not null then
        q := postroad.requeue(q, clock, array(
            select json_array_elements_text(listed::json)::bigint from unnest(changes.messages) as listed
        ));
    end if;
    if changes.statistics is not null then
        q := postroad.count_settled(q, changes.statistics);
    end if;
    if changes.keys is null then
        return;
    end if;

    -- A settlement only bounds the search for held messages that lie after its own.
    if q.early_keys <> '{}' then
        freed := q.early_keys;
        q.early_keys := array(
            select distinct key from postroad.keys_in_use(q.subscription, q.batches, freed) where position > 0
        );
        q := postroad.resume(q, clock, freed, 0, size);
    end if;
    if q.last_held >= changes.oldest_freed then
        freed := array(select json_array_elements_text(listed::json) from unnest(changes.keys) as listed);
        q := postroad.resume(q, clock, freed, changes.oldest_freed, size);
    end if;
    -- Many keys are looked up only if anything waits for their type. A wait is stored as a type, a space and a key,
    -- and `!` is the character after the space.
    for handled in
        select types, array_agg(keys) as keys from unnest(changes.handled_types, changes.keys) as each (types, keys)
        group by types having types is not null and sum(length(keys)) < 1000 or exists (
            select from json_array_elements_text(types::json) as type, lateral (
                select from postroad.delivery where awaits >= type || ' ' and awaits < type || '!' limit 1
            ) as waiting
        )
    loop
        perform postroad.wake(
            q.subscription, array(select json_array_elements_text(handled.types::json)),
            array(select json_array_elements_text(listed::json) from unnest(handled.keys) as listed)
        );
    end loop;
end $$;

-- The number of the last message that was accepted before a time, or `low` if that is higher.
create or replace function postroad.position_at(due_at float8, low bigint) returns bigint
language plpgsql as $$
declare
    high bigint;
    next record;
begin
    select seq, accepted_at into next from postroad.message order by seq desc limit 1;
    if next.accepted_at < due_at then
        return greatest(low, next.seq);
    end if;
    high := next.seq - 1;
    select seq, accepted_at into next from postroad.message where seq > low order by seq limit 1;
    if next.accepted_at >= due_at then  -- as for most of a series of timers, which need no search
        return low;
    end if;
    while low < high loop
        select seq, accepted_at into next from postroad.message where seq > (low + high) / 2 order by seq limit 1;
        if next.accepted_at < due_at then
            low := next.seq;
        else
            high := (low + high) / 2;
        end if;
    end loop;
    return low;
end $$;

-- Readies what has come due. A delayed message takes the place of one that was sent at its due time, so no
-- message past `horizon` may be claimed while more are due.
create or replace function postroad.fire_timers(
    inout q postroad.queue_state, moment float8, size integer, out horizon bigint
) language plpgsql as $$
declare
    due record;
    row_ids tid[] := '{}';
    positions bigint[] := '{}';
    placed_at float8 := '-infinity';
    fired record;
begin
    for due in
        select ctid, state, position, due_at from postroad.delivery
        where subscription = q.subscription and due_at between q.due_from and moment
        order by due_at, position limit :TIMERS_STEP for update
    loop
        if due.state = 'scheduled' and due.due_at > placed_at then
            placed_at := due.due_at;
            q.last_placed := postroad.position_at(placed_at, q.last_placed);
        end if;
        row_ids := row_ids || due.ctid;
        positions := positions || case when due.state = 'scheduled' then greatest(q.last_placed, due.position) end;
    end loop;

    with numbered as materialized (
        select row_id, position, nextval('postroad.seq') as number from unnest(row_ids, positions) as each (row_id, position)
    ), readied as (
        update postroad.delivery d set state = 'ready', holds = false, due_at = null, is_indexed = true,
            position = coalesce(n.position, d.position),
            tiebreak = case when n.position is null then d.tiebreak else n.number end,
            turn = coalesce(n.position, n.number),
            origin = case when n.position is not null then :NEW when d.awaits is null then :RESUMED else :RECHECK end
        from numbered n where d.ctid = n.row_id
        returning d.message, d.key, d.origin
    )
    select array_agg(message) as messages, array_agg(key::text) filter (where origin <> :NEW) as keys
    into fired from readied;
    q := postroad.requeue(q, moment + q.skew, fired.messages);
    if fired.keys is not null and q.last_held > 0 then
        q := postroad.resume(q, moment + q.skew, fired.keys, 0, size);
    end if;

    select due_at into due from postroad.delivery
    where subscription = q.subscription and due_at between q.due_from and moment order by due_at, position limit 1;
    q.due_from := coalesce(due.due_at, moment);
    if found then
        horizon := postroad.position_at(due.due_at, q.last_placed);
    end if;
end $$;
