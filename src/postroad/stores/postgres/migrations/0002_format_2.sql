-- Format 2 adds tenants, priorities, subqueues, schedules, cancellation and erasure.
-- Nothing here reads a finished message.

-- 1. Names

alter table postroad.reshaping rename to backlog_job;
alter index postroad.reshaping_pkey rename to backlog_job_pkey;
alter sequence postroad.reshaping_id_seq rename to backlog_job_id_seq;
alter table postroad.feed rename to flow;
alter index postroad.feed_pkey rename to flow_pkey;
alter table postroad.tally rename to statistics;
alter table postroad.route rename sorts to rekeys;
alter view postroad.adopter rename sorts to rekeys;
alter table postroad.delivery rename suspicion to crash_count;
alter table postroad.delivery rename crashes to sole_crash_count;

-- 2. Columns

alter table postroad.message add tenant text collate "C", add priority smallint not null default 0,
    add erased_at float8;  -- when an erasure removed its body and headers
alter table postroad.channel add tenant_fields text not null default '{}', add priority smallint not null default 0;
alter table postroad.subscription
    add first_bus text,  -- these two are what a renamed subscription began with, for its idempotency keys
    add first_name text,
    add tenant_rate float8,
    add tenant_concurrency integer;

-- A claim adds to a new part now and then, as an old snapshot keeps every version of an updated row.
alter table postroad.statistics add part bigint not null default 0,
    add second integer not null default 0,  -- within a recent minute, in steps of two, for the current rate
    drop constraint tally_pkey, add primary key (subscription, minute, second, part);

alter table postroad.delivery
    add tiebreak bigint not null default 0,  -- orders delayed messages that came due at one position
    add turn bigint,  -- its place in its subqueue; null unless it is ready
    add priority smallint not null default 0,  -- its own, or that of a later message of its key
    add origin smallint not null default 0,
    add is_indexed boolean not null default true,  -- whether it is in `delivery_of_key` while it is queued
    add tenant text collate "C" not null default '',
    add recipients integer not null default 1,  -- how many subscriptions got the message; 0 on a wire tap's copy
    add detour integer,  -- the detoured subscription, on a message that is with its filter or has passed that
    add is_cancelled boolean not null default false;  -- its conversation was cancelled while it was running

alter table postroad.route add since bigint not null default 0;  -- earlier messages did not take it
alter table postroad.detour add since bigint not null default 0;  -- later positions go through the filter

alter table postroad.worker add excluded text not null default '[]';  -- JSON: the subscriptions that it leaves out

alter table postroad.state add correlation_id text collate "C";
create index state_of_conversation on postroad.state (correlation_id) where correlation_id is not null;

-- 3. Tables

-- What a commit leaves for the subscription's next claim, so that sending and settling need no lock.
create table postroad.queue_change (
    txid xid8 not null default pg_current_xact_id(),
    oldest bigint,  -- the lowest position that it concerns, if that is known
    due_at float8,  -- of the first delayed message that it sent
    subscription integer not null,
    subqueues text,  -- the rest are JSON; the priority, tenant and first position of what it sent
    messages text,  -- those that it queued or delayed again
    keys text,  -- those that may have come free
    handled_types text,  -- of the messages handled under those keys
    statistics text
) with (vacuum_truncate = false, vacuum_index_cleanup = on);
create index queue_change_by_txid on postroad.queue_change (subscription, txid);
alter table postroad.queue_change alter keys set storage external, replica identity full;

-- The routes that subscriptions have given up, by which reports tell who handled an earlier event.
create table postroad.former_route (
    subscription integer not null,
    topic text collate "C" not null,
    role text not null,
    since bigint not null,  -- it took the messages after this number, up to the next
    until bigint not null,
    primary key (subscription, topic, since)
);

create table postroad.schedule (
    subscription integer primary key,
    timetable text not null,  -- JSON
    next_at float8 not null,
    last_at float8,
    last_id text collate "C"  -- of the latest tick
);

-- The deliveries that ended without being handled.
create table postroad.outcome (
    message bigint not null,
    subscription integer not null,
    at float8 not null,
    outcome text not null,
    is_whole boolean not null default false,  -- no subscription handled the message, so no replay may deliver it
    reason text,  -- these three are for restoring a discarded letter
    attempts integer,
    recipients integer,
    primary key (message, subscription)
);

-- What the processes of a console share: ended sessions, forms that were sent, and rate-limited retries.
create table postroad.console_state (
    name text collate "C" primary key,
    value text not null,
    expires_at float8 not null
);

-- Who reads a partner's folder or mailbox. The lock is free again once its worker is no longer registered.
create table postroad.source_lock (
    name text collate "C" primary key,
    worker bigint not null,
    crash_count integer not null default 0  -- how many holders in a row have died
);

-- The blobs that erased messages referred to, until a claim check has dealt with them.
create table postroad.erased_blob (
    checksum text collate "C" not null,
    subject text collate "C" not null,
    sent_at float8 not null,
    erased_at float8 not null,
    primary key (checksum, subject)
);

-- Indexes the log by correlation id. It leaves out the first message of a conversation and what that directly
-- caused, which the log's own indexes find. So the usual message costs no row here.
create table postroad.correlated (
    correlation_id text collate "C" not null,
    message bigint not null,
    primary key (correlation_id, message)
);

create view postroad.conversation as
select id as correlation_id, seq as message from postroad.message where correlation_id is null
union all
select first.id, effect.seq from postroad.message first, lateral (
    select seq from postroad.message where cause = first.seq and correlation_id = first.id offset 0
) as effect
union all
select correlation_id, message from postroad.correlated;

-- A conversation's messages and progress, numbered without gaps in the order that watchers see them.
create table postroad.conversation_update (
    correlation_id text collate "C" not null,
    number bigint not null,
    message bigint not null,
    at float8 not null,
    subscription text,  -- these two are null for a message
    progress text,
    primary key (correlation_id, number)
);
create index conversation_update_by_time on postroad.conversation_update (at);

-- What a service reads from a broker, and its backlog there.
create table postroad.broker (
    bus text collate "C" not null,
    name text collate "C" not null,
    reading text not null,  -- these two are JSON
    backlogs text not null,
    measured_at float8,
    behind_since float8,
    primary key (bus, name)
) with (fillfactor = 20);

-- The interests that a service has declared to a broker, and not yet withdrawn.
create table postroad.broker_interest (
    bus text collate "C" not null,
    broker text collate "C" not null,
    interest text collate "C" not null,  -- JSON
    channel text collate "C" not null,
    primary key (bus, broker, interest)
);

-- Only claims write the next four tables, under their subscription's lock.

-- A subscription's ready messages of one priority, origin and tenant.
create table postroad.subqueue (
    ready_at float8 not null,  -- when it was last served, or when its tenant's rate next allows that
    turn bigint not null,
    first_turn bigint not null,  -- none of its messages has a lower turn
    subscription integer not null,
    priority smallint not null,
    origin smallint not null,
    tenant text collate "C" not null
) with (vacuum_truncate = false, vacuum_index_cleanup = on);
create index subqueue_in_turn on postroad.subqueue (subscription, priority, ready_at, turn) where turn > 0;
create index subqueue_of_tenant on postroad.subqueue (tenant, subscription, priority, origin, ready_at)
    where first_turn >= 0;
alter table postroad.subqueue replica identity full;

create table postroad.tenant_rate (
    subscription integer not null,
    tenant text collate "C" not null,
    next_run_at float8 not null,
    primary key (subscription, tenant, next_run_at)
);

-- What was claimed under one token. The deliveries say which of these messages are still running.
create table postroad.batch (
    id bigint generated always as identity primary key,
    worker bigint not null,
    token bigint not null,
    messages bigint[] not null,
    keys text[] collate "C" not null,
    tenants text[] collate "C" not null
) with (vacuum_truncate = false, vacuum_index_cleanup = on);
alter table postroad.batch alter messages set storage external, alter keys set storage external;

-- A claim replaces this row with a higher version, so that the live row is the first that a search meets.
-- Its lower bounds let every hot query start past the dead rows that an old snapshot keeps.
create table postroad.queue_state (
    subscription integer not null,
    version bigint not null,
    claims bigint not null,  -- that took something
    written_at float8 not null,
    skew float8 not null,  -- how far the store's clock has stepped back; the queue's clock never does
    rate float8,
    next_run_at float8 not null,  -- by that rate; this and the next two follow the queue's clock
    ready_at float8,  -- the lowest of its subqueues'
    aging_since float8,  -- since when it has had several priorities
    aged_priority smallint,  -- the lower priority that last had a turn
    priorities smallint[] not null,  -- of its subqueues, highest first
    has_hot_keys boolean not null,
    last_placed bigint not null,  -- the position of the delayed message that last came due
    last_held bigint not null,  -- no held message has a higher position
    oldest bigint not null,  -- no unclaimed ready message has a lower position
    due_from float8 not null,  -- no message is due earlier
    batches bigint[] not null,
    changes_from xid8 not null,  -- these two are the transactions whose changes were not yet visible
    changes_open xid8[] not null,
    tenant_rate float8,
    indexed_upto bigint not null default 0,  -- every queued message up to this position is indexed by key
    early_keys text[] not null default '{}',  -- running keys with a held message that lies before a running one
    server_start timestamptz,  -- a restored dump has transaction ids of another server
    primary key (subscription, version)
) with (vacuum_truncate = false, vacuum_index_cleanup = on);

-- Format 1 recorded discards and edits only in the audit log.
insert into postroad.outcome (message, subscription, at, outcome)
select coalesce(original, message), subscription, at, case verb when 'edit' then 'superseded' else 'discarded' end
from postroad.action a where message > 0 and subscription is not null and (original is not null or verb = 'discard' and not exists (
    select 1 from postroad.action later where later.message = a.message and later.id > a.id and later.subscription = a.subscription
))
on conflict do nothing;

alter table postroad.action add parent bigint;  -- on an entry in a message's history: the action that it is part of
create index action_by_parent on postroad.action (parent, id) where parent is not null;

-- 4. Unfinished messages

drop index postroad.delivery_running, postroad.delivery_ready, postroad.delivery_held, postroad.delivery_dead;

-- Format 1 gave a detoured subscription's routes to the filter, and left it a route from the filter's exit for
-- good. What is with a filter goes behind all that has passed it, and keeps its order by the tiebreak.
update postroad.detour set since = nextval('postroad.seq');
update postroad.delivery d set detour = t.subscription,
    position = case when d.state = 'scheduled' then d.position else t.since end,
    tiebreak = case when d.state = 'scheduled' then 0 else d.position end
from postroad.detour t
where d.subscription = t.via and not exists (
    select from postroad.message m, postroad.subscription s, json_array_elements(s.declaration::json->'routes') as own
    where m.seq = d.message and s.id = t.via and m.channel = own->>0
);
update postroad.route r set subscription = t.subscription,
    rekeys = (select (declaration::json->>'sorts')::boolean from postroad.subscription where id = t.subscription)
from postroad.detour t where r.subscription = t.via and r.topic in (select json_array_elements_text(t.topics::json));
delete from postroad.route r where role in ('handler', 'subscriber') and topic not like 'postroad.%' and not exists (
    select from postroad.subscription s, json_array_elements(s.declaration::json->'routes') as own
    where s.id = r.subscription and r.topic = own->>0
);
alter table postroad.detour drop topics;

-- What was running is queued again, and is charged no attempt and no crash.
update postroad.delivery
set state = 'ready', turn = position, is_indexed = false, holds = false, worker = null, claim = null
where state in ('ready', 'running');

insert into postroad.correlated
select m.correlation_id, d.message from (select distinct message from postroad.delivery) as d,
    lateral (select correlation_id from postroad.message where seq = d.message offset 0) as m
where m.correlation_id is not null;

-- A claimed delivery keeps its state, and no index has `worker` or `claim`. So claiming adds no index entry.
-- Each hot query must still have just one index to choose, so no predicate here implies another.
create index delivery_ready on postroad.delivery (subscription, position) where state = 'ready';
create index delivery_in_turn on postroad.delivery (subscription, priority, origin, tenant, turn, tiebreak)
    where turn is not null;
create index delivery_of_key on postroad.delivery (subscription, key, position, tiebreak)
    where key is not null and is_indexed and state || '' in ('ready', 'held');
create index delivery_held on postroad.delivery (subscription, key, priority desc, position) where state = 'held';
create index delivery_dead on postroad.delivery (subscription, reason, position, tiebreak) where state = 'dead';

-- Format 1 gave a delayed message a new position when it came due. The next one must not overtake it.
insert into postroad.queue_state (
    subscription, version, claims, written_at, skew, rate, next_run_at, priorities, has_hot_keys, last_placed,
    last_held, oldest, due_from, batches, changes_from, changes_open
)
select id, 1, 0, 0, 0, rate, next_run_at, '{}', false, coalesce(placed, 0), coalesce(held, 0), 0, 0, '{}', '0', '{}'
from postroad.subscription left join (
    select subscription as id, max(position) filter (where position > message) as placed,
        max(position) filter (where state = 'held') as held
    from postroad.delivery group by subscription
) as last using (id);
alter table postroad.subscription drop next_run_at;

-- From these changes, each subscription's first claim makes its subqueues.
insert into postroad.queue_change (subscription, subqueues, oldest)
select distinct subscription, '[[0, "", 0]]', 0 from postroad.delivery where subscription <> 0 and state = 'ready';
insert into postroad.queue_change (subscription, keys)
select subscription, json_agg(distinct key)::text from postroad.delivery where state = 'held' group by subscription;
insert into postroad.queue_change (subscription, keys, handled_types, statistics)
select subscription, keys, handled_types, tally from postroad.note;
drop table postroad.note;

-- 5. Routines, which a new store does not have yet

drop function if exists postroad.claim, postroad.deliver, postroad.guard, postroad.line, postroad.promote,
    postroad.read_notes, postroad.release, postroad.settle;

-- Format 1's `send` would make every call of the new one ambiguous. If a view or a function of the user's is
-- bound to it, it stays under another name.
do $$ begin
    drop function if exists postroad.send;
exception when dependent_objects_still_exist then
    alter function postroad.send rename to send_format_1;
    create or replace function postroad.send_format_1(
        channel text, body jsonb, id text default null, key text default null, delay interval default null,
        expires interval default null, headers jsonb default null, correlation_id text default null,
        source text default 'sql', kind text default null
    ) returns text language plpgsql
    as 'begin return postroad.send($1, $2, $3, $4, $5, $6, $7, $8, $9, $10); end';
end $$;

-- 6. Processes of format 1 that are still running
--
-- They check the format only when they start. So whatever they call next either works, as a send does, or
-- fails with one message that names the remedy.

create function postroad.refuse_format_1() returns integer language plpgsql stable as $$
begin
    raise exception 'it now has format 2, so this process can handle no more messages: upgrade Postroad';
end $$;

-- Their heartbeats name no format. Refusing those makes their readiness probes fail.
delete from postroad.worker;
delete from postroad.health;
alter table postroad.worker add format integer not null, alter format set default postroad.refuse_format_1();

create view postroad.reshaping (id, subscription, verb, channel, since, until, reached, last) as
select 0, 0, '', '', 0.0, 0.0, 0, 0 where postroad.refuse_format_1() = 0;
create view postroad.feed (sender, recipient) as select 0, 0 where postroad.refuse_format_1() = 0;
create view postroad.note (subscription) as select 0 where postroad.refuse_format_1() = 0;
create view postroad.tally as select * from postroad.statistics where postroad.refuse_format_1() = 0;

-- They have prepared their call, so with other result columns it would fail before it got to the refusal.
create function postroad.claim(integer, bigint, bigint, integer, integer, float8, integer, integer, float8)
returns table (
    "position" bigint, message bigint, claim bigint, key text, attempts integer, suspicion integer,
    crashes integer, interruptions integer, awaits text, waiting_since float8, wait_until float8,
    claimed_at float8, id text, channel text, type text, source text, message_key text, version integer,
    body bytea, content_type text, headers text, correlation_id text, causation_id text, hops integer,
    accepted_at float8, expires_at float8, kind text
) language plpgsql as 'begin perform postroad.refuse_format_1(); end';
create function postroad.guard(text) returns integer language sql as 'select postroad.refuse_format_1()';

-- This is how their handlers' transactions roll back without logging a failure.
create function postroad.settle(integer, bigint, bigint[], bigint[], bigint[], text, text, text, text, text, boolean)
returns void language plpgsql as $$
begin
    raise exception using errcode = 'PR001', message = 'the claim was taken over';
end $$;

-- A claim or a send that waited for this migration's locks goes on in its old code, and calls these next.
create function postroad.read_notes(integer, float8) returns text[] language sql
as 'select array[postroad.refuse_format_1()::text]';
create function postroad.deliver(text, text, boolean, text, text, float8, bigint[], integer[], text[], float8[])
returns void language plpgsql as $$
begin
    perform postroad.deliver(
        array(select r from postroad.routes_of($1, $2) as r), $1, $2, $3, $4, $5, $6, $7, $8, $9, $10,
        array_fill(''::text, array[cardinality($7)]), array_fill(0::smallint, array[cardinality($7)])
    );
end $$;
