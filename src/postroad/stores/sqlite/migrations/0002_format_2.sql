alter table postroad_subscription add first_bus text;
alter table postroad_subscription add first_name text;
