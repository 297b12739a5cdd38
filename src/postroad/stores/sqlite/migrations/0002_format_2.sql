alter table postroad_subscription add first_bus text;
alter table postroad_subscription add first_name text;

alter table postroad_reshaping rename to postroad_backlog_job;
alter table postroad_feed rename to postroad_flow;
alter table postroad_tally rename to postroad_statistics;
alter table postroad_route rename sorts to rekeys;
alter table postroad_delivery rename suspicion to crash_count;
alter table postroad_delivery rename crashes to sole_crash_count;
alter table postroad_message add tenant text;
alter table postroad_message add priority integer not null default 0;
alter table postroad_channel add tenant_fields text not null default '{}';
alter table postroad_channel add priority integer not null default 0;
