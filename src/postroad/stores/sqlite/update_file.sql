-- name: store_token
select token from postroad_store;

-- name: file_token
pragma user_version;

-- name: create
drop table if exists postroad_conversation_update;
create table postroad_conversation_update (
    correlation_id text not null,
    number integer not null,
    message integer not null,
    at real not null,
    subscription text,
    progress text,
    primary key (correlation_id, number)
);
create index postroad_conversation_update_by_time on postroad_conversation_update (at);
pragma user_version = {token};
