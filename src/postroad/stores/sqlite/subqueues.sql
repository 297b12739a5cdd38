-- name: state
select * from postroad_queue_state where subscription = :subscription;

-- name: save_state
replace into postroad_queue_state values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?);

-- name: next_priority
select priority, ready_at from postroad_subqueue indexed by postroad_subqueue_in_turn
where subscription = :subscription and priority = (
    select max(priority) from postroad_subqueue indexed by postroad_subqueue_in_turn
    where subscription = :subscription and priority < :below
)
order by ready_at limit 1;

-- name: activate
insert into postroad_subqueue (subscription, priority, origin, tenant, ready_at, turn) values (?, ?, ?, ?, ?, ?)
on conflict do nothing;

-- name: subqueues_of
select min(turn), priority, origin, tenant
from json_each(:messages) as listed cross join postroad_delivery on message = listed.value and subscription = :subscription
where +turn is not null group by priority, origin, tenant;

-- name: index_messages
update postroad_delivery set is_indexed = true
where subscription = :subscription and message in (select value from json_each(:messages)) and not is_indexed;

-- name: nth_ready
select position from postroad_delivery indexed by postroad_delivery_ready
where subscription = :subscription and state = 'ready' and position > :after and position <= :upto
order by position limit 1 offset :nth;

-- name: index_between
update postroad_delivery indexed by postroad_delivery_ready set is_indexed = true
where subscription = :subscription and state = 'ready' and position > :after and position <= :upto
    and not is_indexed and claim is null and key is not null;

-- name: any_held
select 1 from postroad_delivery indexed by postroad_delivery_held where subscription = :subscription and state = 'held';

-- name: resumable
select freed.value, first.message, first.priority, first.origin <> :new, urgent.priority, urgent.position
from json_each(:keys) as freed
cross join postroad_delivery urgent on urgent.subscription = :subscription and urgent.message = (
    select message from postroad_delivery indexed by postroad_delivery_held
    where subscription = :subscription and key = freed.value and state = 'held' order by priority desc, position limit 1
)
cross join postroad_delivery first on first.subscription = :subscription and first.message = (
    select message from postroad_delivery indexed by postroad_delivery_of_key
    where subscription = :subscription and key = freed.value and is_indexed and state || '' in ('ready', 'held')
    order by position, tiebreak limit 1
)
where freed.value not in (select key from postroad_running where subscription = :subscription and key is not null)
    and not exists (
        select 1 from postroad_delivery indexed by postroad_delivery_holding
        where subscription = :subscription and key = freed.value and holds
    )
order by first.position, first.tiebreak;

-- name: lift
update postroad_delivery set priority = :priority, state = 'held', turn = null, origin = :new
where subscription = :subscription and +priority < :priority and message in (
    select message from postroad_delivery indexed by postroad_delivery_of_key
    where subscription = :subscription and key = :key and is_indexed and state || '' in ('ready', 'held')
        and position <= :upto
    order by position, tiebreak limit :size
);

-- name: resume
update postroad_delivery set state = 'ready', origin = ?, turn = ? where message = ? and subscription = ?;

-- name: tenant_next_run_at
select next_run_at from postroad_tenant_rate where subscription = :subscription and tenant = :tenant;

-- name: set_tenant_next_run_at
replace into postroad_tenant_rate values (:subscription, :tenant, :next_run_at);

-- name: forget_tenant_rates
delete from postroad_tenant_rate where subscription = :subscription;

-- name: wake_tenants
update postroad_subqueue set ready_at = :clock where subscription = :subscription and ready_at > :clock;

-- name: sleep_until
update postroad_subqueue set ready_at = :ready_at
where subscription = :subscription and tenant = :tenant and max(ready_at, :ready_at) > :clock;

-- name: remove_if_empty
delete from postroad_subqueue as q where subscription = ? and priority = ? and origin = ? and tenant = ? and not exists (
    select 1 from postroad_delivery indexed by postroad_delivery_in_turn
    where subscription = q.subscription and priority = q.priority and origin = q.origin and tenant = q.tenant
        and turn is not null and claim is null
);

-- name: rotate
update postroad_subqueue set ready_at = ?, turn = ?
where subscription = ? and priority = ? and origin = ? and tenant = ?;
