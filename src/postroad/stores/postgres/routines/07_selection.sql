-- Chooses messages from the heads of the subqueues whose turn it is.

create or replace function postroad.head_of(s postroad.subqueue, length integer)
returns table (row_id tid, message bigint, "position" bigint, key text, size integer, is_suspect boolean, nth bigint)
language sql stable as $$
    select ctid, message, position, key, size, crash_count > 0,
        row_number() over (order by turn, tiebreak rows current row)
    from postroad.delivery
    where subscription = s.subscription and priority = s.priority and origin = s.origin and tenant = s.tenant
        and turn >= s.first_turn and claim is null
    order by turn, tiebreak limit length
$$;

drop type if exists postroad.selection cascade;
create type postroad.selection as (
    row_ids tid[], messages bigint[], keys text[], tenants text[],  -- what to claim, in order
    served integer,  -- how many of the subqueues have had their turn
    held tid[], held_keys text[], last_held bigint, early_keys text[]  -- the blocked messages to hold
);

-- Both selections read all in one snapshot. A change that was committed since the claim applied them may have
-- sent earlier messages, or freed a key whose held messages come first. So what it concerns is left for later.

-- For the usual queue, whose one subqueue has every key's messages in order. It selects nothing, not even an
-- empty list, if a message at the head must be held or claimed alone.
create or replace function postroad.select_head(
    q postroad.queue_state, s postroad.subqueue, wanted integer, horizon bigint, looks_ahead boolean, max_bytes integer,
    out chosen postroad.selection
) language plpgsql as $$
declare
    busy text[];
    must_hold boolean;
begin
    select head.row_ids, head.messages, head.keys, used.keys || pending.keys,
        used.has_holder or looks_ahead and used.keys <> '{}'
    into chosen.row_ids, chosen.messages, chosen.keys, busy, must_hold
    from (
        select array_agg(row_id) as row_ids, array_agg(message) as messages, array_agg(key) as keys, max(position) as last
        from postroad.head_of(s, wanted)
        having max(position) <= horizon and sum(size) <= max_bytes and not bool_or(is_suspect)
    ) as head, lateral (
        select array_agg(key) as keys, bool_or(position = 0) as has_holder
        from postroad.keys_in_use(q.subscription, q.batches, head.keys)
    ) as used, (
        select min(oldest) filter (where subqueues is not null) as oldest_sent,
            array_agg(key) filter (where key is not null) as keys
        from postroad.pending_changes(q.subscription, q.changes_from, q.changes_open)
        left join lateral json_array_elements_text(keys::json) as key on true
    ) as pending
    where (pending.oldest_sent <= head.last) is not true and not exists (select from postroad.unadopted(q.subscription));
    if not found or must_hold then
        return;
    end if;
    if busy <> '{}' then
        select array_agg(row_id), array_agg(message), array_agg(key) into chosen.row_ids, chosen.messages, chosen.keys
        from (select unnest(chosen.row_ids), unnest(chosen.messages), unnest(chosen.keys)) as each (row_id, message, key)
        where (key in (select unnest(busy))) is not true;
    end if;
    chosen.tenants := array_fill(s.tenant::text, array[coalesce(cardinality(chosen.keys), 0)]);
    chosen.served := 1;
end $$;

create or replace function postroad.length_of_head(s postroad.subqueue, length integer, quota integer) returns integer
language sql immutable as $$
    select case when s.origin = :NEW then length else greatest(quota / :QUANTUM, least(quota, :MIN_RESUMED_KEYS)) end
$$;

-- A message with no tenant or priority is sent without an entry in the index by key, since that costs as much as
-- the rest of its delivery, and `select_head` does not need it. This adds the entries up to the end of these heads,
-- or else takes a step towards that. Returns the position up to which all is indexed.
create or replace function postroad.index_by_key(
    q postroad.queue_state, picked postroad.subqueue[], length integer, quota integer,
    out upto bigint, out is_complete boolean
) language plpgsql as $$
declare
    needed bigint;
begin
    select max(position) into needed
    from generate_subscripts(picked, 1) as n, postroad.head_of(picked[n], postroad.length_of_head(picked[n], length, quota))
    where key is not null;
    upto := greatest(q.indexed_upto, q.oldest - 1);
    if needed > upto then
        with step as materialized (
            select ctid as row_id, position, not is_indexed and claim is null and key is not null as is_missing
            from postroad.delivery where subscription = q.subscription and state = 'ready'
                and position between upto + 1 and needed
            order by position fetch first :INDEXING_STEP rows with ties
        ), indexed as (
            update postroad.delivery set is_indexed = true where ctid = any (array(select row_id from step where is_missing))
        )
        select case when count(*) < :INDEXING_STEP then needed else max(position) end into upto from step;
    end if;
    is_complete := (needed > upto) is not true;
end $$;

-- A message that is ready only stands for its key: the key's first messages are selected, wherever they are.
create or replace function postroad.select_messages(
    q postroad.queue_state, picked postroad.subqueue[], hot text[], length integer, quota integer,
    wanted integer, batch_size integer, horizon bigint, looks_ahead boolean, has_tenant_limit boolean,
    max_bytes integer, max_body integer, out result postroad.selection
) language plpgsql as $$
begin
    with pending as materialized (
        select * from postroad.pending_changes(q.subscription, q.changes_from, q.changes_open)
    ), visible as materialized (
        select least(horizon, min(oldest) - 1) as upto from pending where subqueues is not null
    ), head as materialized (
        select n::integer, picked[n].origin, picked[n].tenant, h.*
        from generate_subscripts(picked, 1) as n,
            postroad.head_of(picked[n], postroad.length_of_head(picked[n], length, quota)) as h
        where h.position <= (select upto from visible) and (h.key is null or h.position <= q.indexed_upto)
            and not exists (select from postroad.unadopted(q.subscription))
    ), busy as materialized (
        -- For each key in use, its last running position, or null if its messages are to be left ready.
        select coalesce(jsonb_object_agg(key, last), '{}') as keys from (
            select key, case when min(position) = 0 or looks_ahead or key = any (hot) then max(position) end
            from (
                select used.* from (select array(select key from head) offset 0) as wanted (keys),
                    postroad.keys_in_use(q.subscription, q.batches, wanted.keys) as used
                union all select json_array_elements_text(pending.keys::json), null from pending
            ) as each where key is not null group by key
        ) as each (key, last)
    ), free as materialized (
        select *, count(*) filter (where is_hot) over (partition by n) as hot_keys from (
            select key, min(n) as n, array_agg(row_id) as row_ids, array_agg(nth order by nth) as nths,
                bool_or(origin <> :NEW) or key = any (hot) as is_hot
            from head where not (select busy.keys from busy) ? key group by key
        ) as each
    ), firsts as materialized (
        select f.n, d.row_id, d.message, f.key, d.tenant, d.size, d.is_suspect, d.j,
            case when f.is_hot then f.nths[1] + d.j - 1 else f.nths[d.j] end as nth
        from free f, lateral (
            select *, row_number() over so_far as j,
                first_value(row_id) over so_far = any (f.row_ids) and min(priority) over so_far >= picked[1].priority
                    and (not has_tenant_limit or min(tenant) over so_far = max(tenant) over so_far) as may_run
            from (
                select ctid as row_id, message, position, tiebreak, priority, tenant, size, crash_count > 0 as is_suspect
                from postroad.delivery
                where subscription = q.subscription and key = f.key collate "C"
                    and is_indexed and state || '' in ('ready', 'held')
                    and position between q.oldest and least((select upto from visible), q.indexed_upto)
                order by position, tiebreak
                limit case when f.is_hot then greatest(1, least(batch_size, quota / f.hot_keys)) else cardinality(f.nths) end
            ) as d
            window so_far as (order by position, tiebreak rows unbounded preceding)
        ) as d
        where d.may_run
    ), chosen as (
        select array_agg(row_id) as row_ids, array_agg(message) as messages, array_agg(key) as keys,
            array_agg(tenant) as tenants, max(n) as served
        from (
            select *, max(size) over so_far <= max_body and (
                row_number() over so_far = 1 or sum(size) over so_far <= max_bytes and not bool_or(is_suspect) over so_far
            ) as fits
            from (
                select n, row_id, message, key, tenant::text, size, is_suspect, 1 as j, nth from head where key is null
                union all
                select n, row_id, message, key, tenant, size, is_suspect, j, nth from firsts
            ) as candidate
            window so_far as (order by nth, n, j rows unbounded preceding) limit wanted
        ) as each
        where fits
    ), blocked as (
        select array_agg(row_id) as row_ids, array_agg(key) as keys, max(position) as last,
            array_agg(distinct key) filter (where position < ((select busy.keys from busy)->>key)::bigint)
        from head
        where case
            when (select busy.keys from busy) ? key then (select busy.keys from busy)->>key is not null
            else key is not null and row_id not in (select row_id from firsts)
        end
    )
    select chosen.*, blocked.* into result from chosen, blocked;
end $$;

create or replace function postroad.hot_keys(s postroad.subqueue) returns text[] language plpgsql as $$
begin
    return array(
        select key from postroad.head_of(s, :HOT_WINDOW) where key is not null
        group by key having count(*) >= :HOT_MESSAGES
    );
end $$;

-- Divides the chosen messages among the batches, and leaves out those that a limit does not allow. All of a
-- key's messages are in one batch, and a tenant's are in no more batches than it has free slots.
create or replace function postroad.deal(
    q postroad.queue_state, limits postroad.subscription, clock float8, batches integer, batch_size integer,
    inout row_ids tid[], inout messages bigint[], inout keys text[], inout tenants text[], out numbers integer[]
) language plpgsql as $$
begin
    with picked as (
        select *, row_number() over of_key as of_key, first_value(place) over of_key as first
        from unnest(row_ids, messages, keys, tenants) with ordinality as picked (row_id, message, key, tenant, place)
        window of_key as (partition by key collate "C", case when key is null then place end order by place)
    ), ranked as (
        select *, row_number() over (partition by tenant collate "C" order by place) as of_tenant,
            case when limits.tenant_concurrency is not null then
                (dense_rank() over (partition by tenant collate "C" order by first) - 1) % (limits.tenant_concurrency - (
                    select count(*) from postroad.batch b where id = any (q.batches) and tenant = any (b.tenants)
                ))
            end as slot
        from picked where of_key <= batch_size
    ), allowed as (
        select *, case when slot is null then first else min(first) over of_slot end as unit,
            count(*) over of_slot as of_slot
        from ranked
        where limits.tenant_rate is null or of_tenant <= 1 + floor(limits.tenant_rate * (
            select clock - next_run_at from postroad.tenant_next_run_at(q.subscription, tenant, clock)
        ))
        window of_slot as (partition by tenant collate "C", slot order by place)
    )
    select array_agg(row_id), array_agg(message), array_agg(key), array_agg(tenant), array_agg(number)
    into row_ids, messages, keys, tenants, numbers
    from (
        select *, (dense_rank() over (order by unit) - 1) % batches as number from allowed
        where slot is null or of_slot <= batch_size
    ) as dealt;
end $$;
