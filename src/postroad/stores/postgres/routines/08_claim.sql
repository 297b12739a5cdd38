-- Claims of one subscription take turns. Each is a single call, so a frozen worker cannot be left holding the
-- lock. The functions that `claim` calls run under its planner settings.

-- The priorities in the order in which the next claim tries them.
create or replace function postroad.priority_order(q postroad.queue_state, clock float8) returns smallint[]
language plpgsql as $$
begin
    if q.aging_since < clock - :AGING_SECONDS and q.claims % :AGING_INTERVAL = 0 then
        return array(
            select each from unnest(q.priorities) as each
            order by each = q.priorities[1], (each >= q.aged_priority) is true, each desc
        );
    end if;
    return q.priorities;
end $$;

-- A new rate ends any delay that the previous one imposed.
create or replace function postroad.change_rates(inout q postroad.queue_state, limits postroad.subscription)
language plpgsql as $$
declare
    clock float8 := q.written_at + q.skew;
begin
    if limits.tenant_rate is distinct from q.tenant_rate then
        delete from postroad.tenant_rate where subscription = q.subscription;
        update postroad.subqueue set ready_at = clock where subscription = q.subscription and ready_at > clock and turn > 0;
        q.ready_at := case when q.ready_at is not null then least(q.ready_at, clock) end;
    end if;
    q.next_run_at := case when limits.rate = q.rate then q.next_run_at else 0 end;
    q.rate := limits.rate;
    q.tenant_rate := limits.tenant_rate;
end $$;

-- Moves the lower bounds up, and stores the queue's state.
create or replace function postroad.save_state(q postroad.queue_state) returns void
language plpgsql as $$
begin
    select coalesce(array_agg(each), '{}'), min(first.ready_at) into q.priorities, q.ready_at
    from unnest(q.priorities) as each, lateral (
        select ready_at from postroad.subqueue
        where subscription = q.subscription and priority = each and ready_at >= q.ready_at and turn > 0
        order by ready_at, turn limit 1
    ) as first;
    q.aging_since := case when q.priorities <> '{}' then q.aging_since end;
    -- Not at every claim, since a hot key's turns would make it pass the same dead rows again and again.
    if q.version % 16 = 0 then
        q.oldest := coalesce((
            select position from postroad.delivery
            where subscription = q.subscription and state = 'ready' and position >= q.oldest and claim is null
            order by position limit 1
        ), (select last_value from postroad.seq));
    end if;
    q.version := q.version + 1;
    q.server_start := pg_postmaster_start_time();
    with replaced as (delete from postroad.queue_state where subscription = q.subscription and version = q.version - 1)
    insert into postroad.queue_state select q.*;
end $$;

-- Without `numbers`, all the chosen messages form one batch.
create or replace function postroad.record_batches(
    claimant bigint, first_token bigint, chosen postroad.selection, numbers integer[], out ids bigint[]
) language plpgsql as $$
begin
    if numbers is null then
        insert into postroad.batch (worker, token, messages, keys, tenants)
        values (claimant, first_token, chosen.messages, chosen.keys, '{}') returning array[id] into ids;
        return;
    end if;
    with added as (
        insert into postroad.batch (worker, token, messages, keys, tenants)
        select claimant, first_token + number, array_agg(message), array_agg(key), array_agg(distinct tenant)
        from (
            select unnest(numbers), unnest(chosen.messages), unnest(chosen.keys), unnest(chosen.tenants)
        ) as each (number, message, key, tenant)
        group by number returning id
    )
    select array_agg(id) into ids from added;
end $$;

-- Claims up to `batches` batches of about `size` messages, and returns them in the order of their positions.
-- Batch n has the token `token + n`.
create or replace function postroad.claim(
    sub integer, claimant bigint, token bigint, batches integer, size integer,
    lease float8, looks_ahead boolean, max_bytes integer, max_body integer, max_subqueues integer
) returns table (
    "position" bigint, message bigint, claim bigint, key text, attempts integer, crash_count integer,
    sole_crash_count integer, interruptions integer, encoded_wait text, waiting_since float8, wait_until float8,
    claimed_at float8, id text, channel text, type text, source text, message_key text, version integer,
    body bytea, content_type text, encoded_headers text, correlation_id text, causation_id text, hops integer,
    accepted_at float8, expires_at float8, kind text, tenant text, priority smallint, due_at float8, detour integer
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
#variable_conflict use_column
declare
    batch_size integer := size;
    first_token bigint := token;
    q postroad.queue_state;
    limits postroad.subscription;
    step record;
    moment float8;
    clock float8;
    horizon bigint := 9223372036854775807;
    has_changed boolean;
    has_tenant_limit boolean;
    wanted integer;
    full_tenants text[] := '{}';
    levels smallint[];
    picked postroad.subqueue[];
    picked_ids tid[];
    is_alone boolean;  -- whether the subscription has just one subqueue
    hot text[];
    quota integer;
    length integer;
    chosen postroad.selection;
    numbers integer[];
    passed integer := 0;
    passed_keys text[];
    taken integer := 0;
    is_stuck boolean;
    detour_since bigint;
begin
    perform pg_advisory_xact_lock(x'706f7374'::integer, sub),
        -- An open transaction may have withdrawn a queued message. The worker has other queues to serve meanwhile.
        set_config('lock_timeout', '20ms', true);
    select s.* into limits from postroad.subscription s where s.id = sub;
    if not found then
        return;
    end if;
    -- A claim that is lost with the server only means that its settling is refused. But a relay's claim is
    -- the only record that its messages may have left, and so can no longer be cancelled.
    if limits.name <> 'postroad.relay' then
        perform set_config('synchronous_commit', 'off', true);
    end if;
    -- Read before the changes. If a detour has just ended, those then have all that its filter gave back.
    select since into detour_since from postroad.detour where subscription = sub;
    q := postroad.state_of(sub);
    has_changed := postroad.now() < q.written_at;
    q := postroad.tick(q);
    if exists (select from postroad.unadopted(sub)) then
        perform postroad.adopt(sub);
    end if;
    select * into step from postroad.apply_changes(q, batch_size);
    q := step.q;
    has_changed := has_changed or step.applied > 0;
    if step.applied = :CHANGES_STEP then
        perform postroad.save_state(q);
        return;
    end if;

    -- Read again after the changes, so that every timer that precedes one of their messages is due.
    q := postroad.tick(q);
    moment := q.written_at;
    clock := moment + q.skew;
    if (limits.rate, limits.tenant_rate) is distinct from (q.rate, q.tenant_rate) then
        q := postroad.change_rates(q, limits);
        has_changed := true;
    end if;
    if exists (select from postroad.delivery where subscription = sub and due_at between q.due_from and moment) then
        select * into step from postroad.fire_timers(q, moment, batch_size);
        q := step.q;
        horizon := coalesce(step.horizon, horizon);
        has_changed := true;
    else
        q.due_from := moment;
    end if;
    if q.batches <> '{}' then
        with ended as (
            delete from postroad.batch b
            where b.id = any (q.batches) and not exists (select from postroad.still_running(sub, b) offset 0)
            returning b.id
        )
        select array(select unnest(q.batches) except table ended), has_changed or exists (table ended)
        into q.batches, has_changed;
    end if;

    batches := least(batches, limits.concurrency - cardinality(q.batches));
    wanted := batches * batch_size;
    if q.rate is not null then
        wanted := least(wanted, floor((clock - greatest(q.next_run_at, clock - :RATE_BURST)) * q.rate) + 1);
    end if;
    if wanted > 0 and q.ready_at <= clock and not limits.paused then
        perform from postroad.worker w where w.id = claimant and w.seen_at > moment - lease and not exists (
            select from postroad.backlog_job j
            where j.subscription = sub or j.channel in (select topic from postroad.route where subscription = sub)
        );
        levels := case when found then postroad.priority_order(q, clock) end;
    end if;
    has_tenant_limit := limits.tenant_rate is not null or limits.tenant_concurrency is not null;
    if limits.tenant_concurrency is not null then
        -- A tenant's slot is free once its own messages are settled, though the batch goes on with others'.
        update postroad.batch b set tenants = left_over.tenants from (
            select id, array(select distinct tenant from postroad.still_running(sub, each)) as tenants
            from postroad.batch each where id = any (q.batches) and cardinality(tenants) > 1 offset 0
        ) as left_over
        where b.id = left_over.id and cardinality(left_over.tenants) < cardinality(b.tenants);
        full_tenants := array(
            select each from postroad.batch b, unnest(b.tenants) as each where b.id = any (q.batches)
            group by each having count(*) >= limits.tenant_concurrency
        );
    end if;

    for pass in 1..:MAX_PASSES loop
        exit when levels[1] is null;
        select array_agg(s) filter (where is_awake), array_agg(row_id) filter (where is_awake),
            count(*) = 1 and cardinality(q.priorities) = 1 and full_tenants = '{}'
        into picked, picked_ids, is_alone from (
            select s, s.ctid as row_id, ready_at <= clock as is_awake from postroad.subqueue s
            where subscription = sub and priority = levels[1] and ready_at >= q.ready_at and turn > 0
                and tenant <> all (full_tenants)
            order by ready_at, turn limit greatest(batches, wanted / :QUANTUM, :MIN_SUBQUEUES)
        ) as next;
        if picked is null then
            levels := levels[2:];
            continue;
        end if;
        picked := picked[:least(wanted, max_subqueues)];
        picked_ids := picked_ids[:cardinality(picked)];
        -- One subqueue that has little or nothing to give must not shrink the claim.
        quota := ceil(wanted::float8 / greatest(1, cardinality(picked) - 1));

        hot := '{}';
        if q.has_hot_keys or q.claims % :HOT_CHECK_INTERVAL = 0 then
            hot := coalesce((
                select postroad.hot_keys(picked[n]) from generate_subscripts(picked, 1) as n where picked[n].origin = :NEW
                order by (n - 1 + q.claims / :HOT_CHECK_INTERVAL) % cardinality(picked) limit 1
            ), '{}');
            q.has_hot_keys := hot <> '{}';
        end if;
        chosen := null;
        if is_alone and picked[1].origin = :NEW and hot = '{}' then
            chosen := postroad.select_head(q, picked[1], wanted, horizon, looks_ahead, least(max_bytes, max_body));
        end if;

        -- While most of what it reads is blocked, the claim holds that and reads further.
        length := case when hot = '{}' then quota else greatest(quota, :HOT_WINDOW / cardinality(picked)) end;
        passed_keys := '{}';
        while chosen.served is null or chosen.held is not null loop
            select * into step from postroad.index_by_key(q, picked, length, quota);
            q.indexed_upto := step.upto;
            if not step.is_complete then
                perform postroad.save_state(postroad.resume(q, clock, passed_keys, q.oldest, batch_size));
                return;
            end if;
            chosen := postroad.select_messages(
                q, picked, hot, length, quota, wanted, batch_size, horizon, looks_ahead, has_tenant_limit,
                max_bytes, max_body
            );
            exit when chosen.held is null;
            update postroad.delivery set state = 'held', turn = null, origin = :NEW, is_indexed = true
            where ctid = any (chosen.held);
            q.last_held := greatest(q.last_held, chosen.last_held);
            q.early_keys := q.early_keys || chosen.early_keys;
            passed := passed + cardinality(chosen.held);
            passed_keys := passed_keys || chosen.held_keys;
            exit when 2 * cardinality(chosen.held) < length or passed >= :LOOKAHEAD;
            length := least(4 * length, greatest(quota, :LOOKAHEAD / cardinality(picked)));
        end loop;

        numbers := null;
        if cardinality(chosen.row_ids) > 1 and batches > 1 or chosen.row_ids is not null and has_tenant_limit then
            select * into chosen.row_ids, chosen.messages, chosen.keys, chosen.tenants, numbers from postroad.deal(
                q, limits, clock, batches, batch_size, chosen.row_ids, chosen.messages, chosen.keys, chosen.tenants
            );
        end if;
        taken := coalesce(cardinality(chosen.row_ids), 0);
        if taken > 0 then
            return query
            with claimed as (
                update postroad.delivery d set worker = claimant, claim = first_token + coalesce(t.number, 0)
                from (select unnest(chosen.row_ids), unnest(numbers)) as t (row_id, number) where d.ctid = t.row_id
                returning position, tiebreak, message, claim, key, attempts, crash_count, sole_crash_count, interruptions,
                    awaits, waiting_since, wait_until, revived, detour
            )
            select d.position, d.message, d.claim, d.key::text, d.attempts, d.crash_count, d.sole_crash_count,
                d.interruptions, d.awaits::text, d.waiting_since, d.wait_until, moment, m.id::text, m.channel::text,
                m.type::text, m.source, m.key::text, m.version, m.body, m.content_type, m.headers,
                m.correlation_id::text, m.causation_id::text, case when d.revived then 0 else m.hops end, m.accepted_at,
                case when not d.revived then m.expires_at end, m.kind, m.tenant::text, m.priority, m.due_at,
                case when d.detour is not null then nullif(d.detour, sub) when d.position > detour_since then sub end
            from (select * from claimed order by position, tiebreak offset 0) d,
                lateral (select * from postroad.message m where m.seq = d.message offset 0) m;

            q.batches := q.batches || postroad.record_batches(claimant, first_token, chosen, numbers);
            q.claims := q.claims + 1;
            q.aging_since := case when cardinality(q.priorities) > 1 then coalesce(q.aging_since, clock) end;
            q.aged_priority := case when levels[1] < q.priorities[1] then levels[1] else q.aged_priority end;
            if q.rate is not null then
                q.next_run_at := greatest(q.next_run_at, clock - :RATE_BURST) + taken / q.rate;
            end if;
            if limits.tenant_rate is not null then
                perform postroad.spend_tenant_rate(sub, clock, limits.tenant_rate, array_agg(each), array_agg(count))
                from (select each, count(*) from unnest(chosen.tenants) as each group by each) as spent;
            end if;
        end if;

        is_stuck := postroad.rotate(
            clock, picked, picked_ids, coalesce(chosen.served, cardinality(picked)), limits.tenant_rate is not null
        );
        has_changed := true;
        if passed_keys <> '{}' then
            q := postroad.resume(q, clock, passed_keys, q.oldest, batch_size);
        elsif is_stuck then
            levels := levels[2:];
        end if;
        exit when taken > 0 or passed >= :LOOKAHEAD;
    end loop;

    if has_changed then
        perform postroad.save_state(q);
    end if;
end $$;
