-- Nothing here would stop a payment from being booked twice: that is left to the bus.
create table account (id text primary key, cents bigint not null, entries integer not null);
create table entry (
    account text not null references account, position integer not null,
    number integer not null, cents integer not null
);
create table takings (payments integer not null, cents bigint not null);
insert into takings values (0, 0);

create table supplier (
    id text primary key, name text not null, kind text not null, gln text not null, contract text not null
);
create table category (id text primary key, parent text references category);
create table product (
    item text primary key, name text not null, supplier text not null references supplier,
    category text not null references category, cost integer not null, listed boolean not null
);
create table centre (id text primary key, gln text not null, address text not null);

create table requisition (
    id text primary key, state text not null, wanted integer not null, covered integer not null default 0
);
create table quote (requisition text not null references requisition, supplier text not null, cents integer not null);
create table purchase_order (
    id text primary key, requisition text not null references requisition,
    supplier text not null, centre text not null, state text not null
);
create table order_line (
    purchase_order text not null references purchase_order, number integer not null,
    item text not null references product, ordered integer not null, confirmed integer,
    primary key (purchase_order, number)
);
create table archive (name text not null, content bytea not null);
create table confirmation (purchase_order text not null, version integer not null, file text not null);
create table review (subject text not null, item text, reason text not null);

create table dock (centre text primary key, expected integer not null);
create table stock (
    item text primary key references product,
    confirmed integer not null default 0, despatched integer not null default 0
);
