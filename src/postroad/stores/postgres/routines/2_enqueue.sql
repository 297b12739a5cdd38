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

-- The subscriptions that get a message. Subscription 0 keeps one that must wait for a handler.
create or replace function postroad.recipients(channel text, kind text, local boolean, must_keep boolean)
returns table (subscription integer, sorts boolean) language sql stable as $$
    with matching as (
        select r.subscription, r.sorts, r.role from postroad.route r
        where r.topic = channel and r.rough_like is null
        union all
        select r.subscription, r.sorts, r.role from postroad.route r
        where r.rough_like is not null and (kind = 'event' or r.role in ('tap', 'relay'))
            and case when channel like r.rough_like then '.' || channel ~ r.regex end
    ), taking as (
        select * from matching where role in ('handler', 'subscriber')
    ), chosen as (
        select * from matching
        where role <> 'relay' or not local and (kind = 'event' or not exists (select from taking))
    )
    select subscription, sorts from chosen
    union
    select 0, false
    where (kind <> 'event' or must_keep) and not exists (select from chosen where role <> 'tap')
$$;

-- Appends a JSON array of messages, and returns the indexes of those that were not new, as JSON:
-- {"repeats": [...], "conflicts": [...], "any_limit": whether any subscription has a max_pending}.
create or replace function postroad.enqueue(batch text, newest_subscription integer default 0)
returns text language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    moment float8 := postroad.now();
    known integer[];
    any_limit boolean;
    repeats integer[] := '{}';
    conflicts integer[] := '{}';
    messages json[];
    at integer;
    item jsonb;
    content bytea;
    original bytea;
begin
    if newest_subscription > 0 and not exists (
        select from postroad.subscription where id = newest_subscription
        union all
        select from postroad.former_name where subscription >= newest_subscription  -- it has been ended
    ) then
        raise serialization_failure using message =
            'this transaction began before the bus had registered its subscriptions: run it again';
    end if;

    with incoming as materialized (
        select nextval('postroad.seq') as seq, m.*, coalesce(m.expires_at, moment + m.lifetime) as expiry
        from rows from (json_to_recordset(batch::json) as (
            id text, channel text, type text, kind text, source text, scope text, key text, version integer,
            body text, content_type text, headers text, correlation_id text, causation_id text, cause bigint,
            sender integer, hops integer, delay float8, lifetime float8, expires_at float8, local boolean,
            invalid text, conflict text
        )) with ordinality as m
    ), stored as (
        insert into postroad.message (
            seq, cause, accepted_at, due_at, expires_at, sender, version, hops, id, channel, scope, source,
            type, kind, key, correlation_id, causation_id, content_type, headers, body
        )
        select seq, cause, moment, moment + delay, expiry, sender, version, coalesce(hops, 0), id, channel,
            scope, source, type, kind, key, correlation_id, causation_id, content_type, headers,
            decode(body, 'base64')
        from incoming
        -- One order for all senders, so that two batches with the same ids cannot deadlock.
        order by id collate "C", seq
        on conflict (id, channel, scope) do nothing
        returning seq, coalesce(length(body), 0) as size
    ), joined as (
        select i.seq, i.ordinality, i.channel, i.kind, i.key, i.delay, i.expiry, i.invalid, i.conflict,
            coalesce(i.local, false) as local, coalesce(i.conflict, i.invalid) as error, s.size
        from incoming i full join stored s using (seq)  -- a full join is never a nested loop
    ), routed as materialized (
        select c.*, r.*
        from (select distinct channel, kind, local, error is not null as is_dead from joined) c,
            postroad.recipients(c.channel, c.kind, c.local, c.is_dead) r
    ), delivered as (
        insert into postroad.delivery (
            message, position, subscription, size, state, key, due_at, awaits, reason, error, died_at
        )
        select j.seq, j.seq, r.subscription, j.size,
            case
                when r.is_dead then 'dead'
                when r.subscription = 0 then 'waiting'
                when j.delay is not null then 'scheduled'
                else 'ready'
            end,
            case when r.sorts then '' else j.key end,
            case when not r.is_dead then moment + j.delay end,
            case when r.subscription = 0 then j.channel end,
            case when j.conflict is not null then 'conflict' when j.invalid is not null then 'invalid' end,
            j.error,
            case when r.is_dead then moment end
        from joined j
        join routed r on (r.channel, r.kind, r.local, r.is_dead) = (j.channel, j.kind, j.local, j.error is not null)
        where j.size is not null
    )
    select array_agg(ordinality order by ordinality),
        exists (select from postroad.subscription where max_pending is not null)
    into known, any_limit from joined where size is null;

    if known is null then
        return case when any_limit then '{"any_limit": true}' else '{}' end;
    end if;

    messages := array(select json_array_elements(batch::json));
    foreach at in array known loop
        item := messages[at]::jsonb;
        content := decode(item->>'body', 'base64');
        select m.body into original from postroad.message m
        where m.id = item->>'id' and m.channel = item->>'channel' and m.scope = item->>'scope';
        if not found then
            -- Pruned a moment ago, so it is new after all.
            perform postroad.enqueue(jsonb_build_array(item)::text);
        elsif item ? 'conflict' or postroad.same_content(original, content) then
            repeats := repeats || at - 1;
        else
            -- Under a scope made of its body, a repeat of the conflict is recognised in its turn.
            perform postroad.enqueue(jsonb_build_array(item || jsonb_build_object(
                'scope', ' ' || encode(sha256(convert_to(item->>'scope', 'utf8') || coalesce(content, '')), 'hex'),
                'conflict', 'this id was already accepted with another body',
                'local', true
            ))::text);
            conflicts := conflicts || at - 1;
        end if;
    end loop;
    return json_build_object('repeats', repeats, 'conflicts', conflicts, 'any_limit', any_limit);
end $$;
