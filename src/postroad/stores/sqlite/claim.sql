-- name: with_work
select s.id from json_each(:ids) as listed cross join postroad_subscription s on s.id = listed.value
left join postroad_queue_state q on q.subscription = s.id
where not s.paused and q.ready_at is not null
        and (
            max(q.ready_at, q.next_run_at) - q.skew < :now + 0.2 or :now < q.written_at
            or (s.rate, s.tenant_rate) is not (q.rate, q.tenant_rate)
        )
    or exists (select 1 from postroad_queue_change where subscription = s.id)
    or exists (
        select 1 from postroad_delivery indexed by postroad_delivery_due where subscription = s.id and due_at <= :now
    )
    or exists (
        select 1 from postroad_adopter r cross join postroad_delivery indexed by postroad_delivery_awaiting
        on awaits = r.topic where r.subscription = s.id
    );

-- name: is_relay
select 1 from postroad_subscription where id = ? and name = 'postroad.relay';

-- name: limits
select concurrency, rate, tenant_concurrency, tenant_rate, paused or exists (
    select 1 from postroad_backlog_job
    where subscription = :subscription or channel in (select topic from postroad_route where subscription = :subscription)
), exists (select 1 from postroad_detour where :subscription in (subscription, via))
from postroad_subscription where id = :subscription;

-- name: count_running
select count(*) from (select distinct worker, claim from postroad_running where subscription = :subscription);

-- name: running_by_tenant
select tenant, count(*) from (
    select distinct tenant, worker, claim from postroad_delivery indexed by postroad_delivery_running
    where subscription = :subscription and claim is not null
)
group by tenant;

-- name: next_subqueues
select priority, origin, tenant from postroad_subqueue indexed by postroad_subqueue_in_turn
where subscription = :subscription and priority = :priority and ready_at <= :clock
    and tenant not in (select value from json_each(:full))
order by ready_at, turn limit :count;

-- name: count_subqueues
select count(*) from (select 1 from postroad_subqueue where subscription = :subscription limit 2);

-- name: hold
update postroad_delivery set state = 'held', turn = null, origin = :new, is_indexed = true
where subscription = :subscription and message in (select value from json_each(:messages));

-- name: mark
update postroad_delivery set worker = :worker, claim = :token
where subscription = :subscription and message in (select value from json_each(:messages));

-- name: deliveries
select d.position, d.tiebreak, d.message, d.claim, d.key, d.attempts, d.crash_count, d.sole_crash_count,
    d.interruptions, d.awaits as encoded_wait, d.waiting_since, d.wait_until, :now as claimed_at,
    m.id, m.channel, m.type, m.source, m.key as message_key, m.version, m.body, m.content_type,
    m.headers as encoded_headers, m.correlation_id, m.causation_id, case when d.revived then 0 else m.hops end as hops,
    m.accepted_at, case when not d.revived then m.expires_at end as expires_at, m.kind, m.tenant, m.priority,
    m.due_at, case
        when d.detour is not null then nullif(d.detour, :subscription)
        when d.position > (select since from postroad_detour where subscription = :subscription) then :subscription
    end as detour
from json_each(:messages) as listed
cross join postroad_delivery d on d.message = listed.value and d.subscription = :subscription
cross join postroad_message m on m.seq = d.message;
