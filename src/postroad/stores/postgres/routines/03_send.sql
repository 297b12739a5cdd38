create or replace function postroad.require(met boolean, complaint text) returns void
language plpgsql immutable as $$
begin
    if not met then
        raise invalid_parameter_value using message = 'postroad.send: ' || complaint;
    end if;
end $$;

-- A field's value as the library spells it in a key, which it does after decoding. `traits` are those of
-- the field's type. The result is null where SQL cannot be sure.
create or replace function postroad.spelled(value jsonb, traits jsonb) returns text
language plpgsql stable set extra_float_digits = 1 as $$
declare
    given text := value #>> '{}';
    is_number boolean := jsonb_typeof(value) = 'number';
    clock constant text := '\d\d:\d\d:[0-5]\d(\.\d{1,6})?';
begin
    if traits ? 'unknown' or jsonb_typeof(value) in ('object', 'array') then
        return null;
    elsif is_number and traits ? 'integer' and not traits ? 'number' then
        return trim_scale(given::numeric);
    elsif traits ? 'decimal' then
        return case when given ~ '^-?(?!0\.0{6})(0|[1-9]\d*)(\.\d+)?$' then given end;
    elsif is_number and not traits ?| array['date-time', 'date', 'time', 'duration'] then
        if given !~ '\.' and (traits ? 'integer' or not traits ? 'number') then
            return given;
        elsif given::numeric = 0 or abs(given::numeric) between 1e-4 and 1e15 then  -- so, with no exponent
            return regexp_replace(given::float8::text::numeric::text, '^(-?\d+)$', '\1.0');
        end if;
    elsif traits ? 'uuid' then
        return case when given ~* '^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$' then given::uuid::text end;
    elsif traits ? 'date-time' then
        if given ~* ('^\d{4}-\d\d-\d\d[t ]' || clock || '(z|[+-]\d\d:?\d\d)$') then
            given := to_char(given::timestamptz at time zone 'utc', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"');
            return replace(given, '.000000', '');
        elsif given ~* ('^\d{4}-\d\d-\d\d[t ]' || clock || '$') then
            return replace(to_char(given::timestamp, 'YYYY-MM-DD"T"HH24:MI:SS.US'), '.000000', '');
        end if;
    elsif traits ? 'time' then
        if given ~ ('^' || clock || '$') then
            return replace(to_char(given::time, 'HH24:MI:SS.US'), '.000000', '');
        end if;
    elsif not is_number and not traits ?| array['duration', 'number'] or traits ? 'string' then
        return coalesce(nullif(given, ''), '""');
    end if;
    return null;
end $$;

-- The key, business id or tenant that a body makes. `fields` has the traits of each field in it, by name.
create or replace function postroad.key_text(body jsonb, fields json) returns text
language plpgsql stable as $$
declare
    field record;
    part text;
    parts text[] := '{}';
begin
    for field in
        select key as name, value::jsonb as traits, coalesce(body->key, body #> string_to_array(key, '.')) as given
        from json_each(fields)
    loop
        part := null;
        if field.given is null and field.traits ?| array['default', 'unknown'] or field.given <> 'null' then
            part := case when field.given is not null then postroad.spelled(field.given, field.traits) end;
            perform postroad.require(part is not null, format(
                'cannot tell the key, id or tenant that Python would make of `%s`: give it a value in its plain '
                'form, or send this message from Python', field.name
            ));
        end if;
        parts := parts || part;
    end loop;
    return case
        when cardinality(parts) < 2 then parts[1]
        else array_to_string(array(
            select replace(replace(each, e'\\', e'\\\\'), '/', e'\\/') from unnest(parts) as each
        ), '/', '')
    end;
end $$;

-- Sends one message in the caller's transaction, and returns its id. Where a bus has declared the
-- channel, its kind, type, version, key, business id, tenant and priority follow from that.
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
    kind text default null,
    tenant text default null,
    priority integer default null
) returns text language plpgsql as $$
#variable_conflict use_variable
declare
    declared postroad.channel;
    content bytea := convert_to(body::text, 'utf8');
    business_id text;
begin
    select * into declared from postroad.channel c where c.name = channel;
    business_id := postroad.key_text(body, declared.id_fields::json);
    key := coalesce(postroad.key_text(body, declared.key_fields::json), key);
    perform postroad.require(business_id <> '""', 'the field that holds the id is empty: give it a value');
    perform postroad.require(business_id = id, 'this channel takes its id from the body: leave id out');
    id := coalesce(business_id, id, gen_random_uuid()::text);
    kind := coalesce(declared.kind, kind, 'command');
    priority := coalesce(priority, declared.priority, 0);
    if tenant is null and declared.tenant_fields <> '{}' then
        tenant := postroad.key_text(body, declared.tenant_fields::json);
        perform postroad.require(tenant <> '""', 'the field that holds the tenant is empty: give it a value');
    end if;

    perform postroad.require(
            coalesce(channel ~ '^[^\s.*#[:cntrl:]]+(\.[^\s.*#[:cntrl:]]+)*$', false),
            'a channel is words joined by dots, without spaces, * or #'
        ),
        postroad.require(kind in ('command', 'event', 'document'), 'kind is command, event or document'),
        postroad.require(
            not exists (select from unnest(array[channel, id, key, correlation_id]) as name
                where octet_length(name) not between 1 and 255),
            'a channel, id, key or correlation id holds 1 to 255 bytes'
        ),
        postroad.require(octet_length(tenant) between 1 and 255, 'a tenant holds 1 to 255 bytes'),
        postroad.require(priority between -100 and 100, 'a priority is from -100 to 100, where higher goes first'),
        postroad.require(coalesce(octet_length(source), 0) between 1 and 1024, 'a source holds 1 to 1,024 bytes'),
        postroad.require(length(content) <= 16 * 1024 * 1024, 'the body is over 16 MiB: send a reference instead'),
        postroad.require(
            not jsonb_path_exists(body, 'strict $.**{100} ? (@.type() == "object" || @.type() == "array")'),
            'the body nests deeper than 100 levels: flatten it'
        ),
        postroad.require(octet_length(headers::text) <= 64 * 1024, 'the headers are over 64 KiB'),
        postroad.require(
            case when jsonb_typeof(headers) = 'object' then not exists (
                select from jsonb_each(headers) as header
                where octet_length(header.key) not between 1 and 255 or header.value::text !~ '^("|true|false|-?\d+$)'
            ) else headers is null end,
            'headers are an object of strings, whole numbers and booleans'
        ),
        postroad.require(least(delay, expires) >= interval '0', 'delay and expires cannot be negative');

    perform postroad.enqueue(json_build_object(
        'id', id, 'channel', channel, 'type', coalesce(declared.type, channel), 'kind', kind,
        'source', source, 'scope', case when business_id is null then source else '' end,
        'key', key, 'version', coalesce(declared.version, 1),
        'body', encode(content, 'base64'), 'content_type', 'application/json', 'headers', headers::text,
        'correlation_id', correlation_id, 'tenant', tenant, 'priority', priority,
        'delay', nullif(date_part('epoch', delay), 0), 'lifetime', date_part('epoch', expires)
    )::text);
    return id;
end $$;
