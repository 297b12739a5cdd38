-- Withdrawing deletes deliveries that no worker has claimed. The row's lock decides between the two.

-- The caller has locked the rows.
create or replace function postroad.remove_deliveries(row_ids tid[], why text) returns bigint[]
language plpgsql as $$
declare
    numbers bigint[];
begin
    with gone as (
        delete from postroad.delivery where ctid = any (row_ids) returning subscription, message, key, recipients
    ), changed as (
        insert into postroad.queue_change (subscription, keys, messages)
        select subscription, json_agg(distinct key)::text, json_agg(message)::text from gone
        where subscription <> 0 group by subscription
    ), recorded as (
        insert into postroad.outcome
        select message, subscription, postroad.now(), why,
            sum(sign(recipients)) over copies >= greatest(1, max(recipients) over copies)
        from gone window copies as (partition by message) on conflict do nothing
    )
    select array(select distinct message from gone) into numbers;
    return numbers;
end $$;

-- Locks the deliveries of each message that no subscription has begun or finished. Wire taps do not count.
create or replace function postroad.withdrawable(numbers bigint[], with_dead boolean)
returns table (number bigint, row_ids tid[]) language plpgsql as $$
begin
    return query with locked as materialized (
        select ctid as row_id, message, recipients, state, due_at from postroad.delivery
        where message = any (numbers) and claim is null and (with_dead or state <> 'dead')
        order by message, -subscription for update
    )
    select message, array_agg(row_id) from locked group by message
    having max(recipients) > 0 and (
        count(*) filter (where recipients > 0) >= max(recipients)
        or bool_and(state = 'scheduled' and due_at > postroad.now())
    );
end $$;

-- What a detour's filter has made of one of them goes with it.
create or replace function postroad.withdraw_messages(numbers bigint[], with_dead boolean, why text)
returns bigint[] language plpgsql as $$
declare
    withdrawn bigint[] := postroad.remove_deliveries(
        array(select unnest(row_ids) from postroad.withdrawable(numbers, with_dead)), why
    );
begin
    perform postroad.remove_deliveries(array(
        select d.ctid from postroad.message first, lateral (
            select seq from postroad.message where cause = first.cause and sender = first.sender and scope like ' detour %' offset 0
        ) as other, lateral (select ctid from postroad.delivery where message = other.seq and claim is null for update) as d
        where first.seq = any (withdrawn) and first.scope like ' detour %'
            and first.id || '' = (select id from postroad.message where seq = first.cause)
    ), why);
    return withdrawn;
end $$;

-- Takes pairs of an id and a text in the headers. A request that is dead stays, for an operator to see.
create or replace function postroad.withdraw_requests(sub integer, requests json) returns void language plpgsql as $$
begin
    perform postroad.withdraw_messages(array(
        select seq from json_array_elements(requests) as each, lateral (
            select seq from postroad.message where id = each->>0 and sender = sub and strpos(headers, each->>1) > 0 offset 0
        ) as m
    ), false, 'cancelled');
end $$;

-- Sends the notices that stop a conversation's patterns, and marks them, which their next steps see at once.
create or replace function postroad.send_cancel_notices(correlation text, sub integer, keys text[], is_repeated boolean)
returns void language plpgsql as $$
declare
    notice record;
    outgoing postroad.outgoing;
begin
    for notice in
        select ctid, ltrim(convert_from(value, 'utf8'), '!') as json from postroad.state
        where correlation_id = correlation and length(value) > 1 and (is_repeated or value like '{%')
            and (sub is null or subscription + 0 = sub and key || '' = any (keys))
        order by subscription + 0, key for update
    loop
        -- A marked row must keep its row id, because the step that ends the pattern may be deleting it by that.
        update postroad.state set value = convert_to('!' || notice.json, 'utf8') where ctid = notice.ctid and value like '{%';
        outgoing := json_populate_record(null::postroad.outgoing, notice.json::json);
        outgoing.id := gen_random_uuid();
        perform postroad.accept(outgoing, postroad.now());
    end loop;
end $$;

create or replace function postroad.require_uncancelled(sub integer, keys text[]) returns void language plpgsql as $$
begin
    if (
        select bool_or(s.value like '!%') from unnest(keys) as each, lateral (
            select value from postroad.state where subscription = sub and key = each and part = 'cancel' for share
        ) as s
    ) then
        raise exception using errcode = 'PR001', message = 'the conversation was cancelled during the step';
    end if;
end $$;

-- Compensations must run, and a pattern ends its own timers.
create or replace function postroad.is_cancellable(type text, headers text) returns boolean language sql immutable as $$
    select type <> 'postroad.timer' and (headers like '%"postroadcleanup":%') is not true
$$;

-- A timer that is dead goes too, if it would hold up the notice that stops its pattern.
create or replace function postroad.unfinished_in(correlation text, sub integer, spared bigint[])
returns table (number bigint, is_claimed boolean) language sql stable as $$
    select c.message, d.claim is not null from postroad.conversation c, lateral (
        select claim, state, subscription, key from postroad.delivery
        where message = c.message and not is_cancelled and not (subscription + 0 = sub and message = any (spared))
        offset 0
    ) as d, lateral (
        select from postroad.message where seq = c.message and (
            postroad.is_cancellable(type, headers) or type = 'postroad.timer' and d.state = 'dead' and exists (
                select from postroad.state where correlation_id = correlation and (subscription, key) = (d.subscription, d.key)
            )
        ) offset 0
    ) as m
    where c.correlation_id = correlation
$$;

-- A running message is only marked. Its settlement then withdraws whatever it sends.
create or replace function postroad.withdraw_conversation(correlation text, sub integer, spared bigint[])
returns bigint[]
language plpgsql as $$
declare
    numbers bigint[];
    queued tid[];
    running tid[];
    withdrawn bigint[] := '{}';
begin
    perform postroad.send_cancel_notices(correlation, null, null, true);
    -- A handler that commits while this waits for its row adds messages, which only the next pass can see.
    loop
        numbers := array(select number from postroad.unfinished_in(correlation, sub, spared));
        exit when numbers = '{}';
        with locked as materialized (
            select ctid as row_id, claim from postroad.delivery
            where message = any (numbers) and not (subscription + 0 = sub and message = any (spared))
            order by message, -subscription for update
        )
        select array_agg(row_id) filter (where claim is null), array_agg(row_id) filter (where claim is not null)
        into queued, running from locked;
        update postroad.delivery set is_cancelled = true where ctid = any (running);
        withdrawn := withdrawn || postroad.remove_deliveries(queued, 'cancelled');
    end loop;
    perform postroad.send_cancel_notices(correlation, null, null, false);  -- for those that such a handler has started
    return array(select distinct unnest(withdrawn));
end $$;

-- Called when messages settle whose conversation was cancelled while they ran.
create or replace function postroad.withdraw_effects(sub integer, numbers bigint[], keys text) returns void
language plpgsql as $$
declare
    withdrawn bigint[];
begin
    withdrawn := postroad.remove_deliveries(array(
        select ctid from postroad.delivery where message = any (numbers) and -subscription = -sub
        union all
        select d.ctid from postroad.message running, lateral (
            select seq from postroad.message
            where cause = running.seq and sender = sub
                and coalesce(correlation_id, id) = coalesce(running.correlation_id, running.id)
                and postroad.is_cancellable(type, headers)
            offset 0
        ) as effect, lateral (select ctid from postroad.delivery where message = effect.seq and claim is null offset 0) as d
        where running.seq = any (numbers)
    ), 'cancelled');
    perform postroad.answer_withdrawn(postroad.still_awaited(withdrawn), 'cancelled', true);
    -- They may have started a process, which the cancellation could not see.
    perform postroad.send_cancel_notices(
        coalesce(correlation_id, id), sub, array(select json_array_elements_text(keys::json)), false
    )
    from postroad.message where seq = any (numbers);
end $$;

-- Takes a `Withdrawal` as JSON, and returns the numbers of the withdrawn messages as JSON. A 'preview' changes
-- nothing. To 'confirm' one is to fail if a message that it listed can no longer be withdrawn.
create or replace function postroad.withdraw(withdrawal text, mode text) returns text language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    correlation text := withdrawal::json->>'correlation_id';
    listed bigint[] := array(select json_array_elements_text(withdrawal::json->'messages')::bigint);
    sub integer := coalesce((withdrawal::json->>'subscription')::integer, 0);
    spared bigint[] := array(select json_array_elements_text(withdrawal::json->'spared')::bigint);
    previewed bigint[] := array(select json_array_elements_text(withdrawal::json->'previewed')::bigint);
    numbers bigint[];
begin
    if mode = 'preview' then
        numbers := array(
            select number from postroad.withdrawable(listed, true)
            union select number from postroad.unfinished_in(correlation, sub, spared) where not is_claimed
        );
    elsif correlation is not null then
        numbers := postroad.withdraw_conversation(correlation, sub, spared);
        perform postroad.answer_withdrawn(postroad.still_awaited(numbers), 'cancelled', true);
    else
        numbers := postroad.withdraw_messages(listed || previewed, true, 'cancelled');
        perform postroad.answer_withdrawn(numbers, 'cancelled', false);
    end if;
    if mode = 'confirm' and not numbers @> listed then
        raise exception using errcode = 'PR001', message = 'a message began to run before it could be withdrawn';
    end if;
    return to_json(numbers);
end $$;

-- A requester that has replaced its own request gets the reply to the new one.
create or replace function postroad.supersede(earlier bigint[], m postroad.outgoing) returns void language plpgsql as $$
declare
    withdrawn bigint[] := postroad.withdraw_messages(array(
        select seq from postroad.message where seq = any (earlier) and (tenant <> m.tenant) is not true
    ), true, 'superseded');
begin
    perform postroad.answer_withdrawn(array(
        select seq from postroad.message
        where seq = any (withdrawn) and postroad.requester(headers) <> postroad.requester(m.headers)
    ), 'superseded', false);
end $$;

-- Stores a message in place of the earlier ones with its id and channel.
create or replace function postroad.accept_replacement(m postroad.outgoing, moment float8) returns text
language plpgsql as $$
declare
    earlier bigint[];
    latest postroad.message;
begin
    m.replaces := false;
    -- Without this, two replacements at once would each miss the other.
    perform pg_advisory_xact_lock(x'706f7375'::integer, hashtext(m.channel || ' ' || m.id));
    earlier := array(
        select seq from postroad.message where id = m.id and channel = m.channel and m.scope in (source, '')
    );
    -- A conflict or an edit, whose scope starts with a space, is withdrawn too, but was never sent as such.
    select * into latest from postroad.message where seq = any (earlier) and scope not like ' %' order by seq desc limit 1;
    if not found then
        perform postroad.supersede(earlier, m);
        return postroad.accept(m, moment);
    elsif latest.tenant <> m.tenant then
        return postroad.accept(m, moment);
    end if;
    if (latest.erased_at is not null or postroad.same_content(latest.body, decode(m.body, 'base64')))
        and (latest.due_at is null and m.delay is null or abs(latest.due_at - coalesce(m.at, moment + m.delay)) < 1e-6)
        and not exists (select from postroad.outcome where outcome = 'cancelled'
            and message = any (earlier) and message >= latest.seq)  -- A later one is its edit, or has passed a detour.
    then
        return 'repeat';
    end if;
    perform postroad.supersede(earlier, m);
    m.scope := format('revision %s %s', latest.seq, m.scope);
    m.headers := coalesce(left(m.headers, -1) || ',', '{') || format('"postroadrevision":"%s"}', latest.seq);
    return postroad.accept(m, moment);
end $$;
