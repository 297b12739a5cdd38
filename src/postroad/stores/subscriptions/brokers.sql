-- name: record_reading
insert into postroad.broker (bus, name, reading, backlogs) values (:bus, :name, :reading, '{}')
on conflict (bus, name) do update set reading = excluded.reading;

-- name: record_backlogs
update postroad.broker set backlogs = :backlogs, measured_at = postroad.now(),
    behind_since = case when :is_behind then coalesce(behind_since, postroad.now()) end
where bus = :bus and name = :name;

-- name: all
select bus, name, reading, backlogs, measured_at, behind_since from postroad.broker order by bus, name;

-- name: add_interest
insert into postroad.broker_interest values (:bus, :name, :interest, :channel) on conflict do nothing;

-- name: without_subscription
select interest from postroad.broker_interest i where bus = :bus and broker = :name and not exists (
    select 1 from postroad.subscription s
    where s.bus = i.bus
        and s.id in (select subscription from postroad.route where topic = i.channel and role in ('handler', 'subscriber'))
);

-- name: replaced
-- Only once the oldest worker has the newest code, since a worker renews its own bindings.
select interest from postroad.broker_interest
where bus = :bus and broker = :name and channel in :channels and interest not in :interests
    and :worker = (select min(id) from postroad.worker where bus = :bus)
    and :reading = (select reading from postroad.broker where bus = :bus and name = :name);

-- name: forget_interests
delete from postroad.broker_interest where bus = :bus and broker = :name and interest in :interests;
