-- The faults that the store itself sends, for requests that no handler will answer.

-- `jsonb` cannot hold a NUL character.
create or replace function postroad.readable_headers(headers text) returns jsonb language sql immutable as $$
    select coalesce(replace(headers, E'\\u0000', E'\\u0020'), '{}')::jsonb
$$;

-- The return address and the token.
create or replace function postroad.requester(headers text) returns text[] language sql immutable as $$
    select array[h->>'replyto', h->>'postroadtoken'] from postroad.readable_headers(headers) as h
$$;

-- Does what `fault_for` does in Python. The store does not know which headers a bus propagates, so the requester
-- gets all of its own back. The request's `cause` becomes the fault's.
create or replace function postroad.send_fault(
    request postroad.outgoing, reason text, error text, fault_id text, is_cleanup boolean
) returns void language plpgsql as $$
declare
    address text := (postroad.requester(request.headers))[1];
    token text := (postroad.requester(request.headers))[2];
    is_outside boolean := starts_with(address, 'postroad.replies.');
    fault postroad.outgoing;
begin
    if address is null or request.kind = 'event' or address !~ E'^[^\\s.*#\\x01-\\x1f\\x7f]+(\\.[^\\s.*#\\x01-\\x1f\\x7f]+)*$' then
        return;
    end if;
    fault.id := case when is_outside then concat(token, ':', fault_id) else fault_id end;
    fault.channel := address;
    fault.type := 'postroad.fault';
    fault.kind := case when is_outside then 'event' else 'document' end;
    fault.source := 'postroad.store';
    fault.scope := fault.source;
    fault.key := coalesce(substring(token from '^postroad:[^:]*:[^:]+:(.*)$'), request.key);
    fault.version := 1;
    fault.content_type := 'application/json';
    fault.body := encode(convert_to(json_build_object(
        'request_id', request.id, 'request_type', request.type, 'replier', fault.source, 'reason', reason, 'error', error
    )::text, 'utf8'), 'base64');
    fault.cause := request.cause;
    fault.causation_id := request.id;
    fault.correlation_id := coalesce(request.correlation_id, request.id);
    fault.hops := request.hops + 1;
    fault.tenant := request.tenant;
    fault.priority := request.priority;
    -- Other queries look for a header as text, so this has no spaces.
    select '{' || string_agg(to_jsonb(key)::text || ':' || value::text, ',') || '}' into fault.headers
    from jsonb_each(postroad.readable_headers(request.headers) - 'postroadanswers' || jsonb_strip_nulls(jsonb_build_object(
        'postroadreplier', fault.source, 'postroadanswers', token, 'postroadcleanup', nullif(is_cleanup or is_outside, false)
    )))
    where key <> 'replyto' and not starts_with(key, 'postroad')
        or key in ('postroadreplier', 'postroadanswers', 'postroadcleanup', 'postroadsplit', 'postroadalert');
    if greatest(octet_length(address), octet_length(fault.id), octet_length(fault.key)) <= 255 then
        perform postroad.accept(fault, postroad.now());
    end if;
end $$;

-- For a duplicate or a conflict. If it comes once more, its fault is a duplicate too. The id's prefix sorts it
-- before the reply that an operator's retry of a conflict gives.
create or replace function postroad.answer_refused(m postroad.outgoing, reason text, error text) returns void
language sql as $$
    select postroad.send_fault(m, reason, error, '0-' || left(encode(sha256(convert_to(
        (array[reason, m.channel, m.scope, m.id, m.tenant] || postroad.requester(m.headers))::text, 'utf8'
    )), 'hex'), 32), false)
$$;

-- A requester takes the answer with the highest id, so this begins with the time, as the ids from Python do.
create or replace function postroad.answer_withdrawn(numbers bigint[], reason text, is_cleanup boolean) returns void
language plpgsql as $$
declare
    request postroad.outgoing;
    milliseconds text := lpad(to_hex(ceil(extract(epoch from clock_timestamp()) * 1000)::bigint), 12, '0');
begin
    for request.cause, request.id, request.type, request.kind, request.key, request.headers, request.correlation_id,
        request.hops, request.tenant, request.priority
    in
        select seq, id, type, kind, key, headers, correlation_id, hops, tenant, priority from postroad.message
        where seq = any (numbers) and strpos(headers, '"replyto":') > 0
    loop
        perform postroad.send_fault(request, reason, reason, concat(
            left(milliseconds, 8), '-', right(milliseconds, 4), right(gen_random_uuid()::text, 23)
        ), is_cleanup);
    end loop;
end $$;

-- Of a cancelled conversation's withdrawn messages, the requests that need a fault. A pattern of the same
-- conversation needs none, as it is stopped too. Where only a wire tap's copy was withdrawn, the handler answers.
create or replace function postroad.still_awaited(numbers bigint[]) returns bigint[] language sql stable as $$
    select array(
        select seq from postroad.message m where seq = any (numbers) and strpos(headers, '"replyto":') > 0
            and not (strpos(headers, '"replyto":"postroad.private.') > 0 and m.correlation_id is not null and m.correlation_id = coalesce((
                select coalesce(c.correlation_id, c.id) from postroad.message c where c.seq = m.cause
            ), ''))
            and not exists (select from postroad.delivery where message = m.seq and recipients > 0 offset 0)
            and not exists (
                select from postroad.message a where a.cause = m.seq and a.channel || '' = (postroad.requester(m.headers))[1]
                    and not exists (select from postroad.outcome where message = a.seq and outcome = 'cancelled' offset 0)
                offset 0
            )
    )
$$;
