-- name: with_id
select seq, id, channel, type, kind, source, scope, key, version, headers, correlation_id, hops, tenant, priority
from postroad_message where id = ?;

-- name: unfinished
-- A timer that is dead goes too, if it would hold up the notice that stops its pattern.
select d.message, d.claim is not null
from postroad_delivery d cross join postroad_message m on m.seq = d.message
where d.message in (select message from postroad_conversation where correlation_id = :correlation_id) and (
    {is_cancellable} or m.type = 'postroad.timer' and +d.state = 'dead' and exists (
        select 1 from postroad_state s
        where s.correlation_id = :correlation_id and (s.subscription, s.key) = (d.subscription, d.key)
    )
);

-- name: mark_running
update postroad_delivery set is_cancelled = true
where message in (select value from json_each(?)) and +claim is not null
    and not (+subscription = ? and +message in (select value from json_each(?)));

-- name: notices
select subscription, key, value from postroad_state where correlation_id = ? and length(value) > 1;

-- name: mark_notice
update postroad_state set value = ? where subscription = ? and key = ? and part = 'cancel';

-- name: any_cancelled
select 1 from postroad_state
where subscription = ? and key in (select value from json_each(?)) and part = 'cancel' and substr(value, 1, 1) = x'21' limit 1;

-- name: remove_own
delete from postroad_delivery where message in (select value from json_each(?)) and subscription = ?
returning message, subscription, key, recipients;

-- name: effects
select m.seq from postroad_message running cross join postroad_message m on m.cause = running.seq
where running.seq in (select value from json_each(?)) and m.sender = ?
    and coalesce(m.correlation_id, m.id) = coalesce(running.correlation_id, running.id) and {is_cancellable};

-- name: conversations
select coalesce(correlation_id, id) from postroad_message where seq in (select value from json_each(?));

-- name: request
select seq from postroad_message where id = ? and sender = ? and instr(headers, ?) > 0;
