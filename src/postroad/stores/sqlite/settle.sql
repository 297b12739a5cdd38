-- name: finish
delete from postroad_delivery
where subscription = ? and worker = ? and +claim = ? and message in (select value from json_each(?))
    and is_cancelled = ?;

-- name: changes
select changes();

-- name: marked
select message from postroad_delivery where subscription = ? and message in (select value from json_each(?)) and is_cancelled;

-- name: keep
update postroad_delivery as d set
    turn = case when :state = 'ready' then coalesce(turn, position) end,
    origin = case when :state = 'ready' then origin else 0 end,
    -- Its old key may have lifted it.
    priority = case when key is :key then priority else (select priority from postroad_message where seq = d.message) end,
    state = case when :recheck_after is null or awaits = :wait then :state else 'retrying' end,
    due_at = :now + case when :recheck_after is null or awaits = :wait then :delay else :recheck_after end,
    key = :key, holds = :holds, worker = null, claim = null, attempts = :attempts,
    sole_crash_count = case when :crash_count > 0 then sole_crash_count else 0 end,
    crash_count = :crash_count, interruptions = :interruptions,
    awaits = :wait, waiting_since = :waiting_since, wait_until = :wait_until,
    reason = :reason, error = coalesce(:error, error),
    died_at = case when :state = 'dead' then :now end
where message = :message and subscription = :subscription and worker = :worker and +claim = :claim
returning is_cancelled;

-- name: record_failure
insert into postroad_failure (message, subscription, at, error, traceback)
values (:message, :subscription, :now, :error, :traceback);

-- name: clear_state
delete from postroad_state where subscription = ? and key = ?;

-- name: delete_state
delete from postroad_state where subscription = ? and key = ? and part = ?;

-- name: write_state
insert into postroad_state values (?, ?, ?, ?, ?, ?, ? + ?, ?)
on conflict (subscription, key, part) do update
set value = excluded.value, label = excluded.label, expires_at = excluded.expires_at,
    correlation_id = excluded.correlation_id;

-- name: read_part
select key, part, value from postroad_state where subscription = ? and key = ? and part = ?;

-- name: read_parts
select key, part, value from postroad_state where subscription = ? and key = ?;

-- name: wake
update postroad_delivery indexed by postroad_delivery_awaiting
set state = 'ready', turn = position, holds = false, awaits = null, due_at = null
where subscription = ? and awaits = ? and state = 'waiting' returning message, key;

-- name: record_cancelled
insert or ignore into postroad_outcome (message, subscription, at, outcome)
select message, subscription, ?, 'cancelled' from postroad_delivery
where subscription = ? and state = 'scheduled' and message in (select seq from postroad_message where id = ?);

-- name: cancel
delete from postroad_delivery
where subscription = ? and state = 'scheduled' and message in (select seq from postroad_message where id = ?);

-- name: resolve
delete from postroad_delivery where message = ? and subscription = ? and +state = 'dead' returning 1;

-- name: record_change
insert into postroad_queue_change (subscription, messages, keys, handled_types, statistics) values (?, ?, ?, ?, ?);
