-- Subqueues, and the keys that come back to them. All of this runs inside `claim`, under its lock and its
-- planner settings. `q` is the queue's state, and `clock` is the queue's time.

-- Makes sure that each of these subqueues exists, and that its next scan starts no later than this turn.
create or replace function postroad.activate(
    inout q postroad.queue_state, clock float8, priorities smallint[], origins smallint[], tenants text[],
    turns bigint[]
) language plpgsql as $$
begin
    with given as materialized (
        select g.*, s.row_id, s.first_turn from (
            select priority, origin, tenant, min(turn) as turn
            from unnest(priorities, origins, tenants, turns) as each (priority, origin, tenant, turn)
            group by 1, 2, 3 order by 4
        ) as g left join lateral (
            select ctid as row_id, first_turn from postroad.subqueue
            where tenant = g.tenant collate "C" and subscription = q.subscription and priority = g.priority
                and origin = g.origin and ready_at >= q.ready_at and first_turn >= 0
            limit 1
        ) as s on true
    ), lowered as (
        update postroad.subqueue s set first_turn = given.turn
        from given where s.ctid = given.row_id and given.turn < given.first_turn
    )
    insert into postroad.subqueue (ready_at, turn, first_turn, subscription, priority, origin, tenant)
    select clock, nextval('postroad.seq'), turn, q.subscription, priority, origin, tenant
    from given where row_id is null;

    q.ready_at := least(q.ready_at, clock);
    if not q.priorities @> priorities then
        q.priorities := array(select distinct unnest(q.priorities || priorities) order by 1 desc);
    end if;
end $$;

-- Takes account of messages that have become ready or delayed in any other way than by being sent.
create or replace function postroad.requeue(inout q postroad.queue_state, clock float8, messages bigint[])
language plpgsql as $$
declare
    ready record;
begin
    select min(due_at) as due_at, min(position) filter (where turn is not null) as oldest,
        array_agg(priority) filter (where turn is not null) as priorities,
        array_agg(origin) filter (where turn is not null) as origins,
        array_agg(tenant::text) filter (where turn is not null) as tenants,
        array_agg(turn) filter (where turn is not null) as turns,
        array_agg(ctid) filter (where turn is not null and claim is null and not is_indexed) as unindexed
    into ready from postroad.delivery where message = any (messages) and -subscription = -q.subscription;
    q.due_from := least(q.due_from, ready.due_at);
    if ready.unindexed is not null then
        update postroad.delivery set is_indexed = true where ctid = any (ready.unindexed);
    end if;
    if ready.oldest is not null then
        q.oldest := least(q.oldest, ready.oldest);
        q := postroad.activate(q, clock, ready.priorities, ready.origins, ready.tenants, ready.turns);
    end if;
end $$;

-- Those of these keys that are in use. A key that is running has the last position of its running messages,
-- and one that a retry, a wait or a dead letter blocks has 0.
create or replace function postroad.keys_in_use(sub integer, batches bigint[], wanted text[])
returns table (key text, "position" bigint) language sql stable as $$
    select each, 0 from unnest(wanted) as each
    where exists (select from postroad.delivery where subscription = sub and key = each collate "C" and holds offset 0)
    union all
    select claimed.key, d.position from postroad.batch b, unnest(b.messages, b.keys) as claimed (message, key), lateral (
        select position from postroad.delivery
        where (claimed.key in (select unnest(wanted))) is true  -- written so that the planner hashes the keys
            and message = claimed.message and -subscription = -sub and worker = b.worker and claim = b.token
        offset 0
    ) as d
    where b.id = any (batches)
$$;

-- Gives each of these keys that is free, and has held messages, a turn at the end of a subqueue. Its first
-- message stands for it there, and takes the priority of its most urgent one. No message that is held under
-- these keys lies before `oldest`.
create or replace function postroad.resume(
    inout q postroad.queue_state, clock float8, keys text[], oldest bigint, size integer
) language plpgsql as $$
declare
    resumed bigint[];
begin
    with free as materialized (
        select k.key, first.*, urgent.priority as urgency, urgent.position as urgent_position
        from (
            select unnest(keys) collate "C"
            except select key from postroad.keys_in_use(q.subscription, q.batches, keys)
        ) as k (key), lateral (
            select ctid as row_id, position, tiebreak, priority, origin, turn from postroad.delivery
            where subscription = q.subscription and key = k.key and is_indexed and state || '' in ('ready', 'held')
                and position >= oldest
            order by position, tiebreak limit 1
        ) as first left join lateral (
            select priority, position from postroad.delivery
            where subscription = q.subscription and key = k.key and state = 'held' and priority > first.priority
                and position >= first.position
            order by priority desc, position limit 1
        ) as urgent on true
        where case when first.turn is null or urgent.priority is not null then true else
            first.origin = :NEW and exists (
                select from postroad.delivery
                where subscription = q.subscription and key = k.key and state = 'held' and position >= oldest offset 0
            )
        end
        order by first.position, first.tiebreak
    ), followers as materialized (
        select f.row_id, free.urgency from free, lateral (
            select ctid as row_id, priority from postroad.delivery
            where subscription = q.subscription and key = free.key and is_indexed and state || '' in ('ready', 'held')
                and position between free.position and free.urgent_position
            order by position, tiebreak limit resume.size
        ) as f
        where f.row_id <> free.row_id and f.priority < free.urgency
    ), lifted as (
        update postroad.delivery d set priority = urgency, state = 'held', turn = null, origin = :NEW
        from followers where d.ctid = followers.row_id
    ), queued as (
        update postroad.delivery d
        set state = 'ready', origin = :RESUMED, turn = nextval('postroad.seq'), priority = coalesce(urgency, d.priority)
        from free where d.ctid = free.row_id
        returning d.message
    )
    select array_agg(message) into resumed from queued;
    if resumed is not null then
        q := postroad.requeue(q, clock, resumed);
    end if;
end $$;

create or replace function postroad.tenant_next_run_at(sub integer, whose text, clock float8)
returns table (row_id tid, next_run_at float8) language sql stable as $$
    select r.ctid, coalesce(r.next_run_at, clock - :RATE_BURST) from (select) as always left join lateral (
        select ctid, next_run_at from postroad.tenant_rate
        where subscription = sub and tenant = whose collate "C" and next_run_at > clock - :RATE_BURST limit 1
    ) as r on true
$$;

-- Counts runs against their tenants' rate. A negative count is a refund.
create or replace function postroad.spend_tenant_rate(
    sub integer, clock float8, rate float8, tenants text[], counts bigint[]
) returns void language plpgsql as $$
begin
    with spent as materialized (
        select tenant, r.row_id, r.next_run_at + count / rate as next_run_at
        from unnest(tenants, counts) as each (tenant, count), postroad.tenant_next_run_at(sub, tenant, clock) as r
    ), replaced as (
        delete from postroad.tenant_rate where ctid = any (array(select row_id from spent))
    )
    insert into postroad.tenant_rate select sub, tenant, next_run_at from spent on conflict do nothing;
end $$;

-- Sends the first `served` of these subqueues to the end of the rotation, and removes those that are empty.
-- Returns whether all of them could be served again at once.
create or replace function postroad.rotate(
    clock float8, picked postroad.subqueue[], row_ids tid[], served integer, has_tenant_rate boolean
) returns boolean language plpgsql as $$
declare
    awake integer;
begin
    with removed as (
        delete from postroad.subqueue where ctid = any (row_ids)
    ), kept as (
        insert into postroad.subqueue (ready_at, turn, first_turn, subscription, priority, origin, tenant)
        select
            greatest(case when s.ordinality <= served then clock else s.ready_at end, (
                select next_run_at from postroad.tenant_next_run_at(s.subscription, s.tenant, clock)
                where has_tenant_rate and next_run_at > clock
            )),
            case when s.ordinality <= served then nextval('postroad.seq') else s.turn end,
            next.turn, s.subscription, s.priority, s.origin, s.tenant
        from unnest(picked) with ordinality as s, lateral (
            select turn from postroad.delivery
            where subscription = s.subscription and priority = s.priority and origin = s.origin and tenant = s.tenant
                and turn >= s.first_turn and claim is null
            order by turn, tiebreak limit 1
        ) as next
        returning ready_at
    )
    select count(*) into awake from kept where ready_at <= clock;
    return awake = cardinality(picked);
end $$;
