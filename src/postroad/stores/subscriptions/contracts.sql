-- name: recorded
select contract, is_from_workers from postroad.contract where bus = :bus;

-- name: record
insert into postroad.contract values (:bus, :contract, :is_from_workers)
on conflict (bus) do update set contract = excluded.contract, is_from_workers = excluded.is_from_workers;

-- name: all
select bus, contract from postroad.contract;

-- name: subscriptions
select bus, name from postroad.subscription;
