-- Times are seconds since the epoch. Names compare as bytes, which is faster and outlives a change
-- of the system's locales.
-- `if not exists` would need the right to create a schema even where an administrator has made it.
do $$ begin if to_regnamespace('postroad') is null then create schema postroad; end if; end $$;

create table postroad.store (version integer not null);
insert into postroad.store values (0);

-- A function and not a row, so that a transaction with an older snapshot can still read it.
do $$ begin execute format(
    'create function postroad.store_id() returns text language sql stable as %L',
    format('select %L || current_database()', gen_random_uuid())
); end $$;

create table postroad.bus (
    name text collate "C" primary key,
    retention float8 not null
);

-- For a bus that is spread over several stores, which of them this is, such as '1/4'.
create table postroad.share (
    bus text collate "C" primary key,
    share text not null,
    token text not null
);

-- What each bus reads and sends, as JSON, for other services to check themselves against.
create table postroad.contract (
    bus text collate "C" primary key,
    contract text not null,
    is_from_workers boolean not null
);

-- What is declared of a channel, for senders that do not have the code.
create table postroad.channel (
    name text collate "C" primary key,
    type text not null,
    kind text not null,
    version integer not null,
    key_fields text not null,  -- these two are JSON
    id_fields text not null
);

create table postroad.subscription (
    id integer generated always as identity primary key,
    bus text collate "C" not null,
    name text collate "C" not null,
    declaration text not null,  -- JSON
    concurrency integer,
    rate float8,
    max_pending integer,
    paused boolean not null default false,
    undeclared boolean not null default false,  -- the code that last ran its bus no longer has it
    concurrency_override integer,  -- an operator's settings, which outlast the code's
    rate_override float8,
    next_run_at float8 not null default 0,  -- by the rate
    unique (bus, name)
);
create index subscription_limited on postroad.subscription (max_pending) where max_pending is not null;

-- So that a process with older code does not bring a renamed or ended subscription back beside it.
create table postroad.former_name (
    bus text collate "C" not null,
    name text collate "C" not null,
    subscription integer not null,
    primary key (bus, name)
);

-- Which subscriptions send to one that has a `max_pending`.
create table postroad.feed (
    sender integer not null,
    recipient integer not null,
    primary key (sender, recipient)
);

-- Changes to a whole backlog that are under way.
create table postroad.reshaping (
    id integer generated always as identity primary key,
    subscription integer not null,
    verb text not null,
    channel text collate "C",  -- whose commands are released
    since float8 not null,
    until float8 not null,
    reached bigint not null default 0,  -- these two are numbers in the log
    last bigint
);

create table postroad.route (
    subscription integer not null,
    topic text collate "C" not null,
    role text not null,
    sorts boolean not null,
    rough_like text collate "C",  -- these two are null for a plain channel name
    regex text collate "C",
    primary key (topic, subscription)
);
create index route_of_subscription on postroad.route (subscription);
create index route_by_pattern on postroad.route (rough_like) where rough_like is not null;

-- The routes that take the commands which wait on their channel. A relay's gives way to a handler.
create view postroad.adopter as
select subscription, topic, sorts from postroad.route r
where role in ('handler', 'subscriber') or role = 'relay' and rough_like is null and not exists (
    select 1 from postroad.route where topic = r.topic and role in ('handler', 'subscriber')
);

-- Numbers both the log and every subscription's line. It must not be cached: a later send needs
-- a higher number, whichever connection makes it.
create sequence postroad.seq;

-- The log. Rows are appended, and pruned once they are old and no delivery needs them.
create table postroad.message (
    seq bigint primary key,
    cause bigint,
    accepted_at float8 not null,
    due_at float8,
    expires_at float8,
    sender integer,
    version integer not null,
    hops integer not null,
    id text collate "C" not null,
    channel text collate "C" not null,
    scope text collate "C" not null,  -- the source; empty for a business id; a digest for a conflict
    source text not null,
    type text collate "C" not null,
    kind text not null,
    key text collate "C",
    correlation_id text collate "C",
    causation_id text collate "C",
    content_type text,
    headers text,
    body bytea
);
create unique index message_identity on postroad.message (id, channel, scope);
create index message_by_cause on postroad.message (cause) where cause is not null;

-- One row for each subscription that has yet to finish a message.
create table postroad.delivery (
    message bigint not null,
    position bigint not null,
    subscription integer not null,  -- 0 for a command that no handler takes yet
    size integer not null,
    attempts integer not null default 0,
    suspicion integer not null default 0,
    crashes integer not null default 0,
    interruptions integer not null default 0,
    holds boolean not null default false,  -- later messages of its key stay behind it
    revived boolean not null default false,  -- an operator retried it, so it no longer expires
    announced boolean not null default false,  -- its death has been published as an event
    state text not null,
    key text collate "C",
    worker bigint,
    claim bigint,
    due_at float8,
    awaits text collate "C",
    waiting_since float8,
    wait_until float8,
    reason text,
    error text,
    died_at float8
) with (fillfactor = 50, vacuum_truncate = false, vacuum_index_cleanup = on);
-- A queue's statistics are always wrong, so each hot query must have just one index to choose.
-- Hence no predicate here implies another, and the first hides `subscription` in an expression.
create unique index delivery_of_message on postroad.delivery (message, (-subscription));
create index delivery_ready on postroad.delivery (subscription, position) where state = 'ready';
create index delivery_held on postroad.delivery (subscription, key, position) where state = 'held';
create index delivery_dead on postroad.delivery (subscription, reason, position) where state = 'dead';
create index delivery_unannounced on postroad.delivery (died_at) where died_at is not null and not announced;
create index delivery_holding on postroad.delivery (subscription, key) with (deduplicate_items = off) where holds;
create index delivery_due on postroad.delivery (subscription, due_at, position) where due_at is not null;
create index delivery_running on postroad.delivery (subscription, claim) with (deduplicate_items = off)
    where claim is not null;
create index delivery_awaiting on postroad.delivery (awaits) where awaits is not null;
alter table postroad.delivery replica identity full;

-- What a commit leaves for the subscription's next claim, so that settling needs no lock.
create table postroad.note (
    id bigint generated always as identity,
    subscription integer not null,
    keys text not null,  -- JSON: keys that may have come free
    handled_types text,  -- JSON: the types of the messages handled under those keys
    tally text  -- JSON
) with (vacuum_truncate = false, vacuum_index_cleanup = on);
alter table postroad.note alter keys set storage external, add primary key (subscription, id);

create table postroad.failure (
    id bigint generated always as identity,
    message bigint not null,
    subscription integer not null,
    at float8 not null,
    error text not null,
    traceback text,
    primary key (message, id)
);

create table postroad.tally (
    subscription integer not null,
    minute bigint not null,  -- since the epoch; 0 sums all that were pruned
    handled bigint not null,
    filtered bigint not null,
    failed bigint not null,
    dead bigint not null,
    seconds float8 not null,
    primary key (subscription, minute)
) with (fillfactor = 50);

-- What patterns remember.
create table postroad.state (
    subscription integer not null,
    key text collate "C" not null,
    part text collate "C" not null,
    value bytea not null,
    label text,
    created_at float8 not null,
    expires_at float8,
    primary key (subscription, key, part)
);
create index state_open on postroad.state (label, created_at) where label is not null;
create index state_expiring on postroad.state (expires_at) where expires_at is not null;

create table postroad.worker (
    id bigint primary key,
    bus text not null,
    host text not null,
    pid integer not null,
    started_at float8 not null,
    seen_at float8 not null,
    code text  -- a digest of the routes that it declares
) with (fillfactor = 20);

-- How each of a worker's sources is doing.
create table postroad.health (
    worker bigint not null,
    name text not null,
    problem text,
    since float8 not null,
    primary key (worker, name)
);

-- The fields that operators' tools mask.
create table postroad.sensitive (
    type text collate "C" not null,
    field text not null,
    primary key (type, field)
);

-- What operators did: a row with message 0 for each action, and one for each letter that it touched.
create table postroad.action (
    id bigint generated always as identity,
    message bigint not null,
    subscription integer,
    original bigint,  -- the message that this one is an edit of
    at float8 not null,
    operator text not null,
    verb text not null,
    detail text not null,
    letters integer not null,
    primary key (message, id)
);
create index action_by_original on postroad.action (original) where original is not null;

-- The routes for `topics` lead to `via` instead, and the subscription takes what that sends to `exit`.
create table postroad.detour (
    subscription integer primary key,
    via integer not null,
    exit text not null,
    topics text not null  -- a JSON array
);

-- The worst lag seen in each minute that had any.
create table postroad.lag (
    minute bigint not null,
    subscription integer not null,
    seconds float8 not null,
    primary key (minute, subscription)
);
