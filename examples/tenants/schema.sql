-- Row-level security does not apply to a superuser or to a table's owner, so handlers work in this role.
do $$ begin
    create role tenant_user nologin;
exception when duplicate_object then null;  -- a role belongs to the server, so it may be there already
end $$;
grant tenant_user to current_user;

-- A setting that has been reset reads as ''. As null, it matches no row and cannot be stored.
create function current_tenant() returns text language sql stable
    as $$ select nullif(current_setting('app.tenant', true), '') $$;

create table sales (
    id bigint generated always as identity primary key,
    tenant text not null default current_tenant(),
    receipt text not null,
    customer text not null,
    cents integer not null
);

create table rewards (
    id bigint generated always as identity primary key,
    tenant text not null default current_tenant(),
    receipt text not null,
    customer text not null,
    points integer not null
);

alter table sales enable row level security;
alter table rewards enable row level security;
create policy own_rows on sales using (tenant = current_tenant());
create policy own_rows on rewards using (tenant = current_tenant());
grant select, insert on sales, rewards to tenant_user;
