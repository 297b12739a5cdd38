-- Format 2. The PostgreSQL migration explains the columns and the steps. Nothing here reads a finished message.

-- 1. Names

alter table postroad_reshaping rename to postroad_backlog_job;
alter table postroad_feed rename to postroad_flow;
drop view postroad_adopter;
alter table postroad_route rename sorts to rekeys;
alter table postroad_store rename last_seq to last_number;
alter table postroad_delivery rename suspicion to crash_count;
alter table postroad_delivery rename crashes to sole_crash_count;

-- 2. Columns

alter table postroad_message add tenant text;
alter table postroad_message add priority integer not null default 0;
alter table postroad_message add erased_at real;
alter table postroad_channel add tenant_fields text not null default '{}';
alter table postroad_channel add priority integer not null default 0;
alter table postroad_subscription add first_bus text;
alter table postroad_subscription add first_name text;
alter table postroad_subscription add tenant_rate real;
alter table postroad_subscription add tenant_concurrency integer;
alter table postroad_worker add excluded text not null default '[]';
alter table postroad_worker add format integer;
alter table postroad_delivery add tiebreak integer not null default 0;
alter table postroad_delivery add turn integer;
alter table postroad_delivery add priority integer not null default 0;
alter table postroad_delivery add origin integer not null default 0;
alter table postroad_delivery add is_indexed integer not null default true;
alter table postroad_delivery add tenant text not null default '';
alter table postroad_delivery add recipients integer not null default 1;
alter table postroad_delivery add is_cancelled integer not null default false;
alter table postroad_delivery add detour integer;
alter table postroad_route add since integer not null default 0;
alter table postroad_detour add since integer not null default 0;
alter table postroad_state add correlation_id text;
create index postroad_state_of_conversation on postroad_state (correlation_id) where correlation_id is not null;
alter table postroad_store add token integer;  -- tells this store from an earlier one in the same file
update postroad_store set token = 1 + abs(random() % 2147483647);

-- 3. Tables and views

create table postroad_statistics (
    subscription integer not null,
    minute integer not null,
    handled integer not null,
    filtered integer not null,
    failed integer not null,
    dead integer not null,
    seconds real not null,
    part integer not null,
    second integer not null,
    primary key (subscription, minute, second, part)
) without rowid;
insert into postroad_statistics select *, 0, 0 from postroad_tally;
drop table postroad_tally;

create table postroad_queue_change (
    oldest integer,
    due_at real,
    subscription integer not null,
    subqueues text,
    messages text,
    keys text,
    handled_types text,
    statistics text
);
create index postroad_queue_change_of_subscription on postroad_queue_change (subscription);

create table postroad_broker (
    bus text not null,
    name text not null,
    reading text not null,
    backlogs text not null,
    measured_at real,
    behind_since real,
    primary key (bus, name)
) without rowid;

create table postroad_broker_interest (
    bus text not null,
    broker text not null,
    interest text not null,
    channel text not null,
    primary key (bus, broker, interest)
) without rowid;

-- The routes that subscriptions have given up, by which reports tell who handled an earlier event.
create table postroad_former_route (
    subscription integer not null,
    topic text not null,
    role text not null,
    since integer not null,  -- it took the messages after this number, up to the next
    until integer not null,
    primary key (subscription, topic, since)
);

create table postroad_schedule (
    subscription integer primary key,
    timetable text not null,
    next_at real not null,
    last_at real,
    last_id text
);

create table postroad_outcome (
    message integer not null,
    subscription integer not null,
    at real not null,
    outcome text not null,
    is_whole integer not null default false,
    reason text,
    attempts integer,
    recipients integer,
    primary key (message, subscription)
) without rowid;

create table postroad_console_state (
    name text primary key,
    value text not null,
    expires_at real not null
) without rowid;

create table postroad_source_lock (
    name text primary key,
    worker integer not null,
    crash_count integer not null default 0
) without rowid;

create table postroad_erased_blob (
    checksum text not null,
    subject text not null,
    sent_at real not null,
    erased_at real not null,
    primary key (checksum, subject)
) without rowid;

create table postroad_correlated (
    correlation_id text not null,
    message integer not null,
    primary key (correlation_id, message)
) without rowid;

create view postroad_conversation as
select id as correlation_id, seq as message from postroad_message where correlation_id is null
union all
select first.id, effect.seq from postroad_message first cross join postroad_message effect
on effect.cause = first.seq and +effect.correlation_id = +first.id
union all
select correlation_id, message from postroad_correlated;

create table postroad_subqueue (
    subscription integer not null,
    tenant text not null,
    priority integer not null,
    origin integer not null,
    ready_at real not null,
    turn integer not null,
    primary key (subscription, tenant, priority, origin)
) without rowid;
create index postroad_subqueue_in_turn on postroad_subqueue (subscription, priority, ready_at, turn);

create table postroad_tenant_rate (
    subscription integer not null,
    tenant text not null,
    next_run_at real not null,
    primary key (subscription, tenant)
) without rowid;

-- SQLite keeps no dead rows in its indexes, so this has none of the lower bounds that PostgreSQL needs.
create table postroad_queue_state (
    subscription integer primary key,
    claims integer not null,
    written_at real not null,
    skew real not null,
    rate real,
    next_run_at real not null,
    ready_at real,
    aging_since real,
    aged_priority integer,
    has_hot_keys integer not null,
    last_placed integer not null,
    tenant_rate real,
    indexed_upto integer not null default 0
);

create view postroad_queue as
select id as subscription, exists (select 1 from postroad_queue_change where subscription = id) as has_changes,
    0 as oldest, 0 as due_from, max(ready_at, q.next_run_at) - skew as wake_at
from postroad_subscription left join postroad_queue_state q on subscription = id;

create view postroad_running as
select subscription, worker, claim, message, position, key, awaits
from postroad_delivery indexed by postroad_delivery_running where claim is not null;

-- The routes that take the commands which wait on their channel. A relay's gives way to a handler.
create view postroad_adopter as
select subscription, topic, rekeys, rekeys as sorts from postroad_route r
where role in ('handler', 'subscriber') or role = 'relay' and rough_like is null and not exists (
    select 1 from postroad_route where topic = r.topic and role in ('handler', 'subscriber')
);

-- Format 1 recorded discards and edits only in the audit log.
insert into postroad_outcome (message, subscription, at, outcome)
select coalesce(original, message), subscription, at, case verb when 'edit' then 'superseded' else 'discarded' end
from postroad_action a where message > 0 and subscription is not null and (original is not null or verb = 'discard' and not exists (
    select 1 from postroad_action later where later.message = a.message and later.id > a.id and later.subscription = a.subscription
))
on conflict do nothing;

alter table postroad_action add parent integer;  -- on an entry in a message's history: the action that it is part of
create index postroad_action_by_parent on postroad_action (parent, id) where parent is not null;

-- 4. Unfinished messages

drop index postroad_delivery_held;
drop index postroad_delivery_dead;

update postroad_store set last_number = last_number + 1 where exists (select 1 from postroad_detour);
update postroad_detour set since = (select last_number from postroad_store);
update postroad_delivery as d set detour = t.subscription,
    position = case when d.state = 'scheduled' then d.position else t.since end,
    tiebreak = case when d.state = 'scheduled' then 0 else d.position end
from postroad_detour t
where d.subscription = t.via and not exists (
    select 1 from postroad_message m, postroad_subscription s, json_each(s.declaration, '$.routes') as own
    where m.seq = d.message and s.id = t.via and m.channel = json_extract(own.value, '$[0]')
);
update postroad_route as r set subscription = t.subscription,
    rekeys = (select json_extract(declaration, '$.sorts') from postroad_subscription where id = t.subscription)
from postroad_detour t where r.subscription = t.via and r.topic in (select value from json_each(t.topics));
delete from postroad_route as r where role in ('handler', 'subscriber') and topic not like 'postroad.%' and not exists (
    select 1 from postroad_subscription s, json_each(s.declaration, '$.routes') as own
    where s.id = r.subscription and r.topic = json_extract(own.value, '$[0]')
);
alter table postroad_detour drop topics;

update postroad_delivery
set state = 'ready', turn = position, is_indexed = false, holds = false, worker = null, claim = null
where state in ('ready', 'running');

insert or ignore into postroad_correlated
select correlation_id, seq from postroad_delivery cross join postroad_message on seq = message
where correlation_id is not null;

create index postroad_delivery_in_turn on postroad_delivery (subscription, priority, origin, tenant, turn, tiebreak)
    where turn is not null;
create index postroad_delivery_of_key on postroad_delivery (subscription, key, position, tiebreak)
    where key is not null and is_indexed and state || '' in ('ready', 'held');
create index postroad_delivery_held on postroad_delivery (subscription, key, priority desc, position)
    where state = 'held';
create index postroad_delivery_dead on postroad_delivery (subscription, reason, position, tiebreak)
    where state = 'dead';

insert into postroad_queue_state (subscription, claims, written_at, skew, rate, next_run_at, has_hot_keys, last_placed)
select id, 0, 0, 0, rate, next_run_at, false, coalesce(placed, 0)
from postroad_subscription left join (
    select subscription as id, max(position) as placed from postroad_delivery where position > message group by 1
) using (id);

insert into postroad_queue_change (subscription, subqueues)
select distinct subscription, '[[0, "", 0]]' from postroad_delivery where subscription <> 0 and state = 'ready';
insert into postroad_queue_change (subscription, keys)
select subscription, json_group_array(distinct key) from postroad_delivery where state = 'held' group by subscription;
insert into postroad_queue_change (subscription, keys, handled_types, statistics)
select subscription, keys, handled_types, tally from postroad_note;
drop table postroad_note;

-- 5. Processes of format 1 that are still running
--
-- They check the format only when they start. Their polls, claims and maintenance tasks fail on these views, and
-- their sends on the last trigger. `adopter.sorts`, `subscription.next_run_at` and `store.last_seq` are there only so
-- that they get this far.

delete from postroad_worker;
delete from postroad_health;

-- Only a trigger can call `raise`, but the error for a bad JSON path quotes the path.
create view postroad_reshaping (id, subscription, verb, channel, since, until, reached, last) as
select 0, 0, '', '', 0, 0, 0, 0
where json_extract('0', 'the store now has format 2, so this process can handle no more messages: upgrade Postroad');
create view postroad_feed (sender, recipient) as select 0, 0 from postroad_reshaping;
create view postroad_note (subscription, keys, handled_types, tally) as
select s.id, '', '', '' from postroad_subscription s, postroad_reshaping;
create trigger postroad_note_delete instead of delete on postroad_note begin select 0; end;
create view postroad_tally as select s.* from postroad_reshaping cross join postroad_statistics s;
create trigger postroad_tally_delete instead of delete on postroad_tally begin select 0; end;

-- `raise` would give an IntegrityError, which the caller of an outbox may take for a duplicate of its own row.
alter table postroad_store add last_seq integer;
create trigger postroad_store_send before update of last_seq on postroad_store begin
    select json_extract('0', 'the store now has format 2, so this process can send no more messages: upgrade Postroad');
end;
