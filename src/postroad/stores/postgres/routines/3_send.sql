-- The key or business id that a body's fields make, spelled as the library spells it.
create or replace function postroad.key_text(body json, fields json) returns text
language sql immutable as $$
    select case
        when count(*) = 1 then min(part)
        else string_agg(replace(replace(coalesce(part, ''), e'\\', e'\\\\'), '/', e'\\/'), '/' order by n)
    end
    from json_array_elements_text(fields) with ordinality as field (name, n),
        lateral (select case when body->>name = '' then '""' else body->>name end as part) as value
$$;

create or replace function postroad.require(met boolean, complaint text) returns void
language plpgsql immutable as $$
begin
    if not met then
        raise invalid_parameter_value using message = 'postroad.send: ' || complaint;
    end if;
end $$;

-- Sends one message in the caller's transaction, and returns its id. Where a bus has declared the
-- channel, its kind, type, version, key and business id follow from that.
create or replace function postroad.send(
    channel text,
    body jsonb,
    id text default null,
    key text default null,
    delay interval default null,
    expires interval default null,
    headers jsonb default null,
    correlation_id text default null,
    source text default 'sql',
    kind text default null
) returns text language plpgsql as $$
#variable_conflict use_variable
declare
    declared postroad.channel;
    content bytea := convert_to(body::text, 'utf8');
    business_id text;
begin
    select * into declared from postroad.channel c where c.name = channel;
    business_id := postroad.key_text(body::json, declared.id_fields::json);
    key := coalesce(postroad.key_text(body::json, declared.key_fields::json), key);
    perform postroad.require(business_id = id, 'this channel takes its id from the body: leave id out');
    id := coalesce(business_id, id, gen_random_uuid()::text);
    kind := coalesce(declared.kind, kind, 'command');

    perform postroad.require(
            coalesce(channel ~ '^[^\s.*#]+(\.[^\s.*#]+)*$', false),
            'a channel is words joined by dots, without spaces, * or #'
        ),
        postroad.require(kind in ('command', 'event', 'document'), 'kind is command, event or document'),
        postroad.require(
            not exists (select from unnest(array[channel, id, key, correlation_id]) as name
                where octet_length(name) not between 1 and 255),
            'a channel, id, key or correlation id holds 1 to 255 bytes'
        ),
        postroad.require(coalesce(octet_length(source), 0) between 1 and 1024, 'a source holds 1 to 1,024 bytes'),
        postroad.require(length(content) <= 16 * 1024 * 1024, 'the body is over 16 MiB: send a reference instead'),
        postroad.require(
            not jsonb_path_exists(body, 'strict $.**{100} ? (@.type() == "object" || @.type() == "array")'),
            'the body nests deeper than 100 levels: flatten it'
        ),
        postroad.require(octet_length(headers::text) <= 64 * 1024, 'the headers are over 64 KiB'),
        postroad.require(
            jsonb_typeof(headers) = 'object' and not jsonb_path_exists(headers,
                'strict $.* ? (@.type() == "object" || @.type() == "array" || @.type() == "null")', silent => true),
            'headers are an object of strings, whole numbers and booleans'
        ),
        postroad.require(least(delay, expires) >= interval '0', 'delay and expires cannot be negative');

    perform postroad.enqueue(json_build_array(json_build_object(
        'id', id, 'channel', channel, 'type', coalesce(declared.type, channel), 'kind', kind,
        'source', source, 'scope', case when business_id is null then source else '' end,
        'key', key, 'version', coalesce(declared.version, 1),
        'body', encode(content, 'base64'), 'content_type', 'application/json', 'headers', headers::text,
        'correlation_id', correlation_id,
        'delay', nullif(date_part('epoch', delay), 0), 'lifetime', date_part('epoch', expires)
    ))::text);
    return id;
end $$;
