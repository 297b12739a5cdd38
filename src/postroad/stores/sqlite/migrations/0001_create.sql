-- Times are seconds since the epoch. The tables are those of the PostgreSQL store, which explains them.
create table postroad_store (
    version integer not null,
    last_seq integer not null  -- numbers both the log and every subscription's line
);
insert into postroad_store values (0, 0);

create table postroad_bus (
    name text primary key,
    retention real not null
) without rowid;

create table postroad_share (
    bus text primary key,
    share text not null,
    token text not null
) without rowid;

create table postroad_contract (
    bus text primary key,
    contract text not null,
    is_from_workers integer not null
);

create table postroad_channel (
    name text primary key,
    type text not null,
    kind text not null,
    version integer not null,
    key_fields text not null,
    id_fields text not null
) without rowid;

create table postroad_subscription (
    id integer primary key autoincrement,
    bus text not null,
    name text not null,
    declaration text not null,
    concurrency integer,
    rate real,
    max_pending integer,
    paused integer not null default false,
    undeclared integer not null default false,
    concurrency_override integer,
    rate_override real,
    next_run_at real not null default 0,
    unique (bus, name)
);
create index postroad_subscription_limited on postroad_subscription (max_pending) where max_pending is not null;

create table postroad_former_name (
    bus text not null,
    name text not null,
    subscription integer not null,
    primary key (bus, name)
) without rowid;

create table postroad_feed (
    sender integer not null,
    recipient integer not null,
    primary key (sender, recipient)
) without rowid;

create table postroad_reshaping (
    id integer primary key autoincrement,
    subscription integer not null,
    verb text not null,
    channel text,
    since real not null,
    until real not null,
    reached integer not null default 0,
    last integer
);

create table postroad_route (
    subscription integer not null,
    topic text not null,
    role text not null,
    sorts integer not null,
    rough_like text,
    regex text,
    primary key (topic, subscription)
) without rowid;
create index postroad_route_of_subscription on postroad_route (subscription);
create index postroad_route_by_pattern on postroad_route (rough_like) where rough_like is not null;

-- The routes that take the commands which wait on their channel. A relay's gives way to a handler.
create view postroad_adopter as
select subscription, topic, sorts from postroad_route r
where role in ('handler', 'subscriber') or role = 'relay' and rough_like is null and not exists (
    select 1 from postroad_route where topic = r.topic and role in ('handler', 'subscriber')
);

create table postroad_message (
    seq integer primary key,
    cause integer,
    accepted_at real not null,
    due_at real,
    expires_at real,
    sender integer,
    version integer not null,
    hops integer not null,
    id text not null,
    channel text not null,
    scope text not null,
    source text not null,
    type text not null,
    kind text not null,
    key text,
    correlation_id text,
    causation_id text,
    content_type text,
    headers text,
    body blob
);
create unique index postroad_message_identity on postroad_message (id, channel, scope);
create index postroad_message_by_cause on postroad_message (cause) where cause is not null;

create table postroad_delivery (
    message integer not null,
    subscription integer not null,
    position integer not null,
    size integer not null,
    attempts integer not null default 0,
    suspicion integer not null default 0,
    crashes integer not null default 0,
    interruptions integer not null default 0,
    holds integer not null default false,
    revived integer not null default false,
    announced integer not null default false,
    state text not null,
    key text,
    worker integer,
    claim integer,
    due_at real,
    awaits text,
    waiting_since real,
    wait_until real,
    reason text,
    error text,
    died_at real,
    primary key (message, subscription)
) without rowid;
create index postroad_delivery_ready on postroad_delivery (subscription, position) where state = 'ready';
create index postroad_delivery_held on postroad_delivery (subscription, key, position) where state = 'held';
create index postroad_delivery_dead on postroad_delivery (subscription, reason, position) where state = 'dead';
create index postroad_delivery_unannounced on postroad_delivery (died_at) where died_at is not null and not announced;
create index postroad_delivery_holding on postroad_delivery (subscription, key) where holds;
create index postroad_delivery_due on postroad_delivery (subscription, due_at, position) where due_at is not null;
create index postroad_delivery_running on postroad_delivery (subscription) where claim is not null;
create index postroad_delivery_awaiting on postroad_delivery (awaits) where awaits is not null;

create table postroad_note (
    id integer primary key,
    subscription integer not null,
    keys text not null,
    handled_types text,
    tally text
);

create table postroad_failure (
    id integer primary key,
    message integer not null,
    subscription integer not null,
    at real not null,
    error text not null,
    traceback text
);
create index postroad_failure_of_message on postroad_failure (message);

create table postroad_tally (
    subscription integer not null,
    minute integer not null,
    handled integer not null,
    filtered integer not null,
    failed integer not null,
    dead integer not null,
    seconds real not null,
    primary key (subscription, minute)
) without rowid;

create table postroad_state (
    subscription integer not null,
    key text not null,
    part text not null,
    value blob not null,
    label text,
    created_at real not null,
    expires_at real,
    primary key (subscription, key, part)
) without rowid;
create index postroad_state_open on postroad_state (label, created_at) where label is not null;
create index postroad_state_expiring on postroad_state (expires_at) where expires_at is not null;

create table postroad_worker (
    id integer primary key,
    bus text not null,
    host text not null,
    pid integer not null,
    started_at real not null,
    seen_at real not null,
    code text
);

create table postroad_health (
    worker integer not null,
    name text not null,
    problem text,
    since real not null,
    primary key (worker, name)
) without rowid;

create table postroad_sensitive (
    type text not null,
    field text not null,
    primary key (type, field)
) without rowid;

create table postroad_action (
    id integer primary key,
    message integer not null,
    subscription integer,
    original integer,
    at real not null,
    operator text not null,
    verb text not null,
    detail text not null,
    letters integer not null
);
create index postroad_action_of_message on postroad_action (message, id);
create index postroad_action_by_original on postroad_action (original) where original is not null;

create table postroad_detour (
    subscription integer primary key,
    via integer not null,
    exit text not null,
    topics text not null
);

create table postroad_lag (
    minute integer not null,
    subscription integer not null,
    seconds real not null,
    primary key (minute, subscription)
) without rowid;
