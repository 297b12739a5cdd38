-- Whether two bodies say the same, whatever their JSON's spacing or order of members.
create or replace function postroad.same_content(first bytea, second bytea) returns boolean
language plpgsql immutable as $$
begin
    if first is not distinct from second or first is null or second is null then
        return first is not distinct from second;
    end if;
    begin
        return convert_from(first, 'utf8')::jsonb = convert_from(second, 'utf8')::jsonb;
    exception when data_exception or program_limit_exceeded then
        return false;
    end;
end $$;

drop type if exists postroad.outgoing cascade;
create type postroad.outgoing as (
    id text, channel text, type text, kind text, source text, scope text, key text, version integer,
    body text, content_type text, headers text, correlation_id text, causation_id text, cause bigint,
    sender integer, hops integer, delay float8, lifetime float8, expires_at float8, local boolean,
    invalid text, conflict text, tenant text, priority smallint, at float8, replaces boolean, is_passed_on boolean
);

create or replace function postroad.delay_of(delay float8, at float8, moment float8) returns float8
language sql immutable as $$
    select case when at > moment then at - moment else delay end
$$;

-- Whether only `correlated` can tell that a message belongs to its conversation. A forwarded message has
-- another scope, and its causation id is not that of its cause.
create or replace function postroad.needs_index(
    correlation_id text, cause bigint, causation_id text, scope text, source text
) returns boolean language sql immutable as $$
    select correlation_id is not null and (cause is not null and causation_id = correlation_id and scope = source) is not true
$$;

create or replace function postroad.routes_of(channel text, kind text) returns setof postroad.route
language sql stable as $$
    select * from postroad.route r where r.topic = channel and r.rough_like is null
    union all
    select * from postroad.route r
    where r.rough_like is not null and (kind = 'event' or r.role in ('tap', 'relay'))
        and case when channel like r.rough_like then '.' || channel ~ r.regex end
$$;

-- Puts stored messages of one channel and kind in the queue of each subscription that gets them.
-- Subscription 0 keeps those that must wait for a handler.
create or replace function postroad.deliver(
    routes postroad.route[], channel text, kind text, local boolean, invalid text, conflict text, moment float8,
    seqs bigint[], sizes integer[], keys text[], delays float8[], tenants text[], priorities smallint[]
) returns void language plpgsql as $$
declare
    why text := case when conflict is not null then 'conflict' when invalid is not null then 'invalid' end;
    route postroad.route;
    is_taken boolean := false;
    recipients integer[] := '{}';
    rekeying integer[];
    recipient integer;
    relays integer[];
    taps integer[] := '{}';
    takers integer;
    subqueues text;
    oldest bigint;
    first_due_at float8;
begin
    foreach route in array routes loop
        is_taken := is_taken or route.role in ('handler', 'subscriber');
        continue when route.subscription = any (recipients || relays);
        if route.role = 'relay' then
            relays := relays || route.subscription;
        else
            recipients := recipients || route.subscription;
        end if;
        if route.role = 'tap' then
            taps := taps || route.subscription;
        end if;
        if route.rekeys then
            rekeying := rekeying || route.subscription;
        end if;
    end loop;
    if relays <> '{}' and local is not true and (kind = 'event' or not is_taken) then
        recipients := recipients || relays;
    elsif not is_taken and (kind <> 'event' or why is not null) then
        recipients := recipients || 0;
    end if;
    takers := cardinality(recipients) - cardinality(taps);

    if cardinality(seqs) = 1 and why is null and delays[1] is null and 0 <> all (recipients) then
        -- The statement for many messages takes longer to start than this one takes in all.
        foreach recipient in array recipients loop
            with changed as (
                insert into postroad.queue_change (subscription, subqueues, oldest)
                values (recipient, json_build_array(json_build_array(priorities[1], tenants[1], seqs[1])), seqs[1])
            )
            insert into postroad.delivery (
                message, position, turn, subscription, size, tenant, priority, state, is_indexed, key, recipients
            ) values (
                seqs[1], seqs[1], seqs[1], recipient, sizes[1], tenants[1], priorities[1], 'ready',
                tenants[1] <> '' or priorities[1] <> 0,
                case when recipient = any (rekeying) then '' else keys[1] end,
                case when recipient = any (taps) then 0 else takers end
            );
        end loop;
        return;
    elsif recipients = '{}' then
        return;
    end if;

    select json_agg(json_build_array(priority, tenant, first)) filter (where not is_delayed), min(first), moment + min(delay)
    into subqueues, oldest, first_due_at from (
        select priority, tenant, delay is not null as is_delayed, min(seq) as first, min(delay) as delay
        from (
            select unnest(seqs), unnest(delays), unnest(tenants), unnest(priorities)
        ) as m (seq, delay, tenant, priority)
        group by 1, 2, 3
    ) as each;
    foreach recipient in array recipients loop
        with changed as (
            insert into postroad.queue_change (subscription, subqueues, oldest, due_at)
            select recipient, subqueues, oldest, first_due_at where recipient <> 0 and why is null
        )
        insert into postroad.delivery (
            message, position, subscription, size, tenant, priority, is_indexed, state, turn, key, due_at, awaits,
            reason, error, died_at, recipients
        )
        select m.seq, m.seq, recipient, m.size, m.tenant, m.priority, m.tenant <> '' or m.priority <> 0,
            case
                when why is not null then 'dead'
                when recipient = 0 then 'waiting'
                when m.delay is not null then 'scheduled'
                else 'ready'
            end,
            case when why is null and recipient <> 0 and m.delay is null then m.seq end,
            case when recipient = any (rekeying) then '' else m.key end,
            case when why is null then moment + m.delay end,
            case when recipient = 0 then channel end,
            why, coalesce(conflict, invalid), case when why is not null then moment end,
            case when recipient = any (taps) then 0 else takers end
        from (
            select unnest(seqs), unnest(sizes), unnest(keys), unnest(delays), unnest(tenants), unnest(priorities)
        ) as m (seq, size, key, delay, tenant, priority);
    end loop;
end $$;

-- Queues what a detour's filter passes on, at the position that the original has. The tiebreak is negative, so
-- that it comes before any message of that position that has not passed yet.
create or replace procedure postroad.pass_on(number bigint) language plpgsql as $$
begin
    with queued as (
        insert into postroad.delivery (
            message, subscription, detour, position, tiebreak, turn, state, due_at, size, tenant, priority, key, recipients
        )
        select m.seq, d.detour, d.detour, d.position, m.seq - (1::bigint << 62),
            case when m.due_at is null then d.position end, case when m.due_at is null then 'ready' else 'scheduled' end,
            m.due_at, coalesce(length(m.body), 0), d.tenant, m.priority, d.key, d.recipients
        from postroad.message m, lateral (
            select * from postroad.delivery where message = m.cause and -subscription = -m.sender offset 0
        ) as d
        where m.seq = number and d.detour is not null
        returning subscription, key
    )
    -- The position may be below a claim's lower bounds. Naming the key makes a claim that is under way leave it.
    insert into postroad.queue_change (subscription, messages, keys)
    select subscription, json_build_array(number), json_build_array(key) from queued;
end $$;

-- Appends one message, and says whether it was 'new', a 'repeat' (a duplicate) or a 'conflict'.
create or replace function postroad.accept(m postroad.outgoing, moment float8) returns text
language plpgsql as $$
declare
    number bigint;
    size integer;
    routes postroad.route[];
    original record;
begin
    if m.replaces or m.at is not null then
        m.delay := postroad.delay_of(m.delay, m.at, moment);
        if m.replaces then
            return postroad.accept_replacement(m, moment);
        end if;
    end if;
    insert into postroad.message (
        seq, cause, accepted_at, due_at, expires_at, sender, version, hops, id, channel, scope, source,
        type, kind, key, correlation_id, causation_id, content_type, headers, body, tenant, priority
    ) values (
        nextval('postroad.seq'), m.cause, moment, moment + m.delay, coalesce(m.expires_at, moment + m.lifetime),
        m.sender, m.version, coalesce(m.hops, 0), m.id, m.channel, m.scope, m.source, m.type, m.kind, m.key,
        m.correlation_id, m.causation_id, m.content_type, m.headers, decode(m.body, 'base64'), m.tenant,
        coalesce(m.priority, 0)
    ) on conflict (id, channel, scope) do nothing
    returning seq, coalesce(length(body), 0), array(select r from postroad.routes_of(m.channel, m.kind) as r)
    into number, size, routes;
    if found then
        if postroad.needs_index(m.correlation_id, m.cause, m.causation_id, m.scope, m.source) then
            insert into postroad.correlated values (m.correlation_id, number);
        end if;
        if m.is_passed_on then
            call postroad.pass_on(number);
        elsif routes <> '{}' or m.kind <> 'event' or coalesce(m.invalid, m.conflict) is not null then
            perform postroad.deliver(
                routes, m.channel, m.kind, m.local, m.invalid, m.conflict, moment, array[number], array[size],
                array[m.key], array[m.delay], array[coalesce(m.tenant, '')], array[coalesce(m.priority, 0)::smallint]
            );
        end if;
        return 'new';
    end if;

    -- An erased message has no body to compare with, so whatever has its id is a duplicate.
    select case when erased_at is null then body else decode(m.body, 'base64') end as body, tenant, headers into original
    from postroad.message where id = m.id and channel = m.channel and scope = m.scope;
    if not found then  -- pruned a moment ago, so it is new after all
        return postroad.accept(m, moment);
    elsif m.conflict is not null then
        return 'repeat';
    elsif original.tenant <> m.tenant then
        m.conflict := 'this id was already accepted for another tenant';
    elsif not postroad.same_content(original.body, decode(m.body, 'base64')) then
        m.conflict := 'this id was already accepted with another body';
    else
        if strpos(m.headers, '"replyto"') > 0 then
            if postroad.requester(m.headers) <> postroad.requester(original.headers) then
                perform postroad.answer_refused(m, 'duplicate', 'duplicate');
            end if;
        end if;
        return 'repeat';
    end if;
    perform postroad.answer_refused(m, 'conflict', m.conflict);
    -- A conflict is stored under a scope made of its content, so that its own duplicates are recognised.
    m.scope := ' ' || encode(
        sha256(convert_to(concat(m.scope, m.tenant), 'utf8') || coalesce(decode(m.body, 'base64'), '')), 'hex'
    );
    m.local := true;
    perform postroad.accept(m, moment);
    return 'conflict';
end $$;

-- Appends those of a JSON array's messages that are new and take routes, and returns the places of the rest, from 1.
create or replace function postroad.accept_new(batch json, moment float8) returns integer[]
language plpgsql as $$
declare
    alike record;
    known integer[] := '{}';
    known_ids text[] := '{}';
    fresh bigint[] := '{}';
    behind bigint;
begin
    for alike in
        with incoming as materialized (
            select nextval('postroad.seq') as seq, postroad.delay_of(delay, at, moment) as wait, m.*
            from json_populate_recordset(null::postroad.outgoing, batch) with ordinality as m
        ), stored as (
            insert into postroad.message (
                seq, cause, accepted_at, due_at, expires_at, sender, version, hops, id, channel, scope, source,
                type, kind, key, correlation_id, causation_id, content_type, headers, body, tenant, priority
            )
            select seq, cause, moment, moment + wait, coalesce(expires_at, moment + lifetime), sender, version,
                coalesce(hops, 0), id, channel, scope, source, type, kind, key, correlation_id, causation_id,
                content_type, headers, decode(body, 'base64'), tenant, coalesce(priority, 0)
            from incoming where is_passed_on is null
            -- One order for all senders, so that two batches with the same ids cannot deadlock.
            order by id collate "C", seq
            on conflict (id, channel, scope) do nothing
            returning seq, coalesce(length(body), 0) as size,
                case when postroad.needs_index(correlation_id, cause, causation_id, scope, source) then correlation_id end
                    as indexed_by
        ), indexed as (
            insert into postroad.correlated select indexed_by, seq from stored where indexed_by is not null
        )
        select size is not null as is_new, channel collate "C", kind collate "C", local, invalid, conflict,
            array_agg(seq) as seqs, array_agg(size) as sizes, array_agg(key) as keys, array_agg(wait) as delays,
            array_agg(coalesce(tenant, '')) as tenants, array_agg(coalesce(priority, 0)::smallint) as priorities,
            array_agg(ordinality::integer) as places, array_agg(id) filter (where size is null) as ids
        from incoming full join stored using (seq)  -- a full join is never a nested loop
        group by 1, 2, 3, 4, 5, 6
    loop
        if alike.is_new then
            perform postroad.deliver(
                array(select r from postroad.routes_of(alike.channel, alike.kind) as r),
                alike.channel, alike.kind, alike.local, alike.invalid, alike.conflict, moment,
                alike.seqs, alike.sizes, alike.keys, alike.delays, alike.tenants, alike.priorities
            );
            fresh := fresh || alike.seqs;
        else
            known := known || alike.places;
            known_ids := known_ids || alike.ids;
        end if;
    end loop;
    -- An overlapping batch took its numbers later and stored first, so the rest of this one goes behind it.
    if known <> '{}' and fresh <> '{}' then
        if exists (
            select from postroad.message where id = any (known_ids) and seq + 0 > any (fresh) and seq <> all (fresh)
        ) then
            for alike in select unnest(fresh) as seq order by 1 loop
                behind := nextval('postroad.seq');
                update postroad.delivery set position = behind, turn = case when turn is not null then behind end
                where message = alike.seq;
            end loop;
        end if;
    end if;
    return known;
end $$;

-- Appends a JSON array of messages, and returns 'repeat' or 'conflict' by the index of each that was not new.
create or replace function postroad.accept_all(batch json, moment float8) returns json
language plpgsql as $$
declare
    known integer[] := postroad.accept_new(batch, moment);
    messages json[];
begin
    if known = '{}' then
        return '{}';
    end if;
    messages := array(select json_array_elements(batch));
    return (
        select json_object_agg(
            at - 1, postroad.accept(json_populate_record(null::postroad.outgoing, messages[at]), moment)
        )
        from (select unnest(known) order by 1) as places (at)
    );
end $$;

-- Appends one message as a JSON object, or many as an array. The answer is a JSON array: the verdicts by
-- index, which may leave out 'new', and whether any subscription has a max_pending.
create or replace function postroad.enqueue(messages text, newest_subscription integer default 0)
returns text language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    verdicts text;
begin
    if newest_subscription > 0 and current_setting('transaction_isolation') <> 'read committed' then
        if not exists (select from postroad.subscription where id = newest_subscription)
            and not exists (select from postroad.former_name where subscription >= newest_subscription)
        then
            raise serialization_failure using message =
                'this transaction began before the bus had registered its subscriptions: run it again';
        end if;
    end if;
    if starts_with(messages, '{') then  -- the statement for many takes longer to start than one message takes
        verdicts := format('{"0":"%s"}', postroad.accept(
            json_populate_record(null::postroad.outgoing, messages::json), postroad.now()
        ));
    else
        verdicts := postroad.accept_all(messages::json, postroad.now());
    end if;
    perform from postroad.subscription where max_pending is not null limit 1;
    return format('[%s,%s]', verdicts, found::text);
end $$;
