-- name: hot_keys
select key from (
    select key from postroad_delivery indexed by postroad_delivery_in_turn
    where subscription = :subscription and priority = :priority and origin = :origin and tenant = :tenant
        and turn is not null and claim is null
    order by turn, tiebreak limit :window
)
where key is not null group by key having count(*) >= :least;

-- name: head
select message, key, tenant, size, crash_count from (
    select message, key, tenant, size, crash_count, position from postroad_delivery indexed by postroad_delivery_in_turn
    where subscription = ? and priority = ? and origin = ? and tenant = ? and turn is not null and claim is null
    order by turn, tiebreak limit ?
)
where position <= ?;

-- name: last_with_key
select coalesce(max(position), 0) from (
    select position, key from postroad_delivery indexed by postroad_delivery_in_turn
    where subscription = ? and priority = ? and origin = ? and tenant = ? and turn is not null and claim is null
    order by turn, tiebreak limit ?
)
where key is not null;

-- name: running_keys
select key from postroad_running where subscription = :subscription and key is not null;

-- name: any_blocked
select 1 from postroad_delivery indexed by postroad_delivery_holding where subscription = :subscription and holds;

-- name: blocked_keys
select value from json_each(:keys) as listed where exists (
    select 1 from postroad_delivery indexed by postroad_delivery_holding
    where subscription = :subscription and key = listed.value and holds
);

-- name: of_key
select message, key, tenant, size, crash_count, priority from postroad_delivery indexed by postroad_delivery_of_key
where subscription = ? and key = ? and is_indexed and state || '' in ('ready', 'held') and position <= ?
order by position, tiebreak limit ?;
