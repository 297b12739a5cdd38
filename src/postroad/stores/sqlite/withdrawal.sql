-- name: withdrawable
select message from postroad_delivery
where message in (select value from json_each(:numbers)) and +claim is null and (:with_dead or +state <> 'dead')
group by message
having max(recipients) > 0 and (sum(recipients > 0) >= max(recipients) or min(state = 'scheduled' and due_at > :now));

-- name: passed_on_with
select other.seq from postroad_message first cross join postroad_message other on other.cause = first.cause
where first.seq in (select value from json_each(?)) and first.scope like ' detour %'
    and first.id = (select id from postroad_message where seq = first.cause)
    and other.sender = first.sender and other.scope like ' detour %';

-- name: remove_unclaimed
delete from postroad_delivery where message in (select value from json_each(?)) and +claim is null
returning message, subscription, key, recipients;

-- name: record_outcome
insert or ignore into postroad_outcome (message, subscription, at, outcome, is_whole) values (?, ?, ?, ?, ?);

-- name: record_change
insert into postroad_queue_change (subscription, messages, keys) values (?, ?, ?);
