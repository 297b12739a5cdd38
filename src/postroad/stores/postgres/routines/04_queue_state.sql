-- A subscription's queue as its last claim left it, and the views through which everything else reads that.

create or replace function postroad.state_of(sub integer) returns postroad.queue_state language plpgsql stable as $$
declare
    q postroad.queue_state;
begin
    select * into q from postroad.queue_state where subscription = sub order by version desc limit 1;
    if not found then
        q := row(sub, 0, 0, 0, 0, null, 0, null, null, null, '{}', false, 0, 0, 0, 0, '{}', '0', '{}', null, 0, '{}', null);
    elsif q.server_start is distinct from pg_postmaster_start_time() then
        q.changes_from := '0';
        q.changes_open := '{}';
    end if;
    return q;
end $$;

create or replace function postroad.tick(inout q postroad.queue_state) language plpgsql as $$
declare
    moment float8 := postroad.now();
begin
    q.skew := q.skew + greatest(0, q.written_at - moment);
    q.written_at := moment;
end $$;

-- Transactions commit out of order, so the last claim's snapshot is the only safe lower bound for these.
create or replace function postroad.pending_changes(sub integer, txid_from xid8, open_txids xid8[])
returns table (row_id tid, oldest bigint, due_at float8, subqueues text, keys text) language sql stable as $$
    select ctid, oldest, case when messages is null then due_at else 0 end, subqueues, keys from (
        select ctid, * from postroad.queue_change where subscription = sub and txid >= txid_from
        union all
        select late.* from unnest(open_txids) as open, lateral (
            select ctid, * from postroad.queue_change where subscription = sub and txid = open offset 0
        ) as late
    ) as pending
$$;

-- `oldest` and `due_from` are lower bounds for ready messages' positions and for due times. `wake_at` is when
-- a ready message may be claimed.
create or replace function postroad.summary_of(
    sub integer, out has_changes boolean, out oldest bigint, out due_from float8, out wake_at float8
) language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    q postroad.queue_state := postroad.state_of(sub);
begin
    select count(*) > 0, case when count(*) < 1000 then least(q.oldest, min(coalesce(first.oldest, 0))) else 0 end,
        case when count(*) < 1000 then least(q.due_from, min(first.due_at)) else 0 end
    into has_changes, oldest, due_from
    from (select * from postroad.pending_changes(sub, q.changes_from, q.changes_open) limit 1000) as first;
    wake_at := case when q.ready_at is not null then greatest(q.ready_at, q.next_run_at) - q.skew end;
end $$;

create or replace view postroad.queue as
select id as subscription, summary.* from postroad.subscription, postroad.summary_of(id) as summary;

create or replace function postroad.still_running(sub integer, b postroad.batch)
returns table (message bigint, "position" bigint, key text, awaits text, tenant text) language sql stable as $$
    select message, position, key, awaits, tenant from postroad.delivery
    where message = any (b.messages) and -subscription = -sub and worker = b.worker and claim = b.token
$$;

create or replace function postroad.running_in(sub integer)
returns table (worker bigint, claim bigint, message bigint, "position" bigint, key text, awaits text)
language plpgsql stable rows 10
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    q postroad.queue_state := postroad.state_of(sub);
begin
    return query select b.worker, b.token, d.message, d.position, d.key::text, d.awaits::text
    from postroad.batch b, lateral (select * from postroad.still_running(sub, b) offset 0) as d
    where b.id = any (q.batches);
end $$;

-- A subscription that has been ended is still named by the job that removes its backlog.
create or replace view postroad.running as
select s.id as subscription, worker, claim, message, position, key collate "C", awaits collate "C"
from (select id from postroad.subscription union select subscription from postroad.backlog_job) as s,
    postroad.running_in(s.id);

-- Commands that were sent before this subscription took their channel.
create or replace function postroad.unadopted(sub integer) returns table (row_id tid)
language sql stable as $$
    select d.ctid from postroad.adopter r,
        lateral (select ctid from postroad.delivery where awaits = r.topic offset 0) d
    where r.subscription = sub
$$;

-- The subscriptions on which a claim would have something to do.
create or replace function postroad.with_work(subs integer[]) returns setof integer language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    moment float8 := postroad.now();
begin
    return query select s.id from postroad.subscription s, postroad.state_of(s.id) as q where s.id = any (subs) and (
        not s.paused and q.ready_at is not null and (
            greatest(q.ready_at, q.next_run_at) - q.skew < moment + 0.2
            or moment < q.written_at or (s.rate, s.tenant_rate) is distinct from (q.rate, q.tenant_rate)
        )
        or exists (select from postroad.pending_changes(s.id, q.changes_from, q.changes_open) offset 0)
        or exists (
            select from postroad.delivery where subscription = s.id and due_at between q.due_from and moment offset 0
        )
        or exists (select from postroad.unadopted(s.id) offset 0)
    );
end $$;
