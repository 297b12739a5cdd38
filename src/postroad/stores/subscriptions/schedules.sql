-- name: schedules
select t.subscription, s.bus, s.name, t.timetable, t.next_at, t.last_at, t.last_id, (
    select case when claim is null then state else 'running' end from postroad.delivery
    where message = (select max(seq + 0) from postroad.message where id = t.last_id) and subscription + 0 = t.subscription
), s.paused, postroad.now()
from postroad.schedule t join postroad.subscription s on s.id = t.subscription where {condition} order by t.subscription;

-- name: of_bus
s.bus = :bus;

-- name: is_due
s.bus = :bus and t.next_at <= (select postroad.now()) and not s.paused;

-- name: with_id
t.subscription = :id;

-- name: advance
update postroad.schedule set next_at = :next_at, last_at = :last_at, last_id = :last_id
where subscription = :id and timetable = :timetable and next_at = :was_at and coalesce(last_id, '') = :was_id
returning 1;

-- name: next_tick
select min(t.next_at), postroad.now() from postroad.schedule t join postroad.subscription s on s.id = t.subscription
where s.bus in :buses and t.next_at > (select postroad.now()) and not s.paused;

-- name: now
select postroad.now();

-- name: declare
insert into postroad.schedule as t (subscription, timetable, next_at) values (:id, :timetable, :next_at)
on conflict (subscription) do update
set timetable = excluded.timetable, next_at = case when :keeps then t.next_at else excluded.next_at end;

-- name: remove_others
delete from postroad.schedule
where subscription in (select id from postroad.subscription where bus = :bus) and not (subscription in :declared);
