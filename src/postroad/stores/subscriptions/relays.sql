-- name: routes
select subscription, topic from postroad.route where role = 'relay';

-- name: add_route
insert into postroad.route values (:relay, :channel, 'relay', false, null, null, (select coalesce(max(seq), 0) from postroad.message))
on conflict (topic, subscription) do nothing;

-- name: next_awaited
select awaits from postroad.delivery where awaits > :after order by awaits limit 1;

-- name: being_released
select distinct channel from postroad.backlog_job where verb = 'release';

-- name: command_channels
select distinct m.channel from postroad.delivery d join postroad.message m on m.seq = d.message
where d.subscription = :relay and m.kind <> 'event';

-- name: is_recalling
select 1 from postroad.backlog_job j join postroad.route r on r.subscription = j.subscription
where r.role = 'relay' limit 1;

-- name: abandoned
select name from postroad.channel c where name in :channels and not exists (
    select 1 from postroad.route where topic = c.name and role in ('handler', 'subscriber')
);

-- name: now
select postroad.now();
