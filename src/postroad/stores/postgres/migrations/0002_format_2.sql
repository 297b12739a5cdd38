-- The routines are created anew after every migration. Format 1's `claim` and `settle` took other
-- parameters, so they stay beside the new ones, and a worker that is still running can finish.

-- The bus and name that a renamed subscription began with. Its idempotency keys are made of them.
alter table postroad.subscription add first_bus text, add first_name text;

alter table postroad.reshaping rename to backlog_job;
alter table postroad.feed rename to flow;
alter table postroad.tally rename to statistics;
alter table postroad.route rename sorts to rekeys;
alter table postroad.delivery rename suspicion to crash_count;
alter table postroad.delivery rename crashes to sole_crash_count;
alter table postroad.message add tenant text collate "C";
alter table postroad.message add priority smallint not null default 0;
alter view postroad.adopter rename sorts to rekeys;
alter table postroad.channel add tenant_fields text not null default '{}', add priority smallint not null default 0;
