-- `+ 0` and `|| ''` hide a column from the planner, so that it uses the index of the other condition.

-- name: end_of_page
select max(seq) from (
    select seq from postroad.message where seq > :after and seq <= :last order by seq limit :step
) as page;

-- name: found
select seq, id, channel, key, tenant, type, sender, coalesce(correlation_id, id), coalesce(length(body), 0),
    erased_at is not null
from postroad.message where seq in :numbers and source <> :own_source order by seq;

-- name: matching
select seq from postroad.message where seq > :after and seq <= :last
    and (cast(:id as text) is null or id || '' = :id)
    and (cast(:key as text) is null or key = :key)
    and (cast(:tenant as text) is null or tenant = :tenant)
order by seq;

-- name: channels_of_id
-- A message that has its cause's id is a copy or a consequence of it, and no other message.
select distinct channel from postroad.message m where id = :id
    and (cast(:key as text) is null or key = :key)
    and (cast(:tenant as text) is null or tenant = :tenant)
    and coalesce(causation_id, '') <> id
order by channel;

-- name: caused_elsewhere
-- A message that came through a broker names its cause only by id.
select m.seq, (
    select max(c.seq + 0) from postroad.message c
    where c.id = m.causation_id and c.seq + 0 < m.seq and coalesce(c.correlation_id, c.id) = m.correlation_id
)
from postroad.message m where m.seq > :after and m.seq <= :last and m.cause is null and m.causation_id is not null
order by m.seq;

-- name: effects
select seq from postroad.message where cause is not null and cause in :numbers
    and (type = :fault or not coalesce(sender in :spared, false))
union all
select message from postroad.action where original is not null and original in :numbers
union all
select original from postroad.action where message in :numbers and original + 0 > 0;

-- name: sent_by
select seq from postroad.message
where cause is not null and cause in :numbers and (sender = :subscription or type = :alert);

-- name: unfinished
select message, subscription from postroad.delivery where message in :numbers;

-- name: containing_sqlite
select accepted_at, body, headers from postroad.message
where seq in :numbers and (instr(body, :text) > 0 or headers like :like);

-- name: containing_postgresql
select accepted_at, body, headers from postroad.message
where seq in :numbers and (position(:text in body) > 0 or headers like :like);

-- name: states
select subscription, key, part, case when part in :parts then value end from postroad.state
where subscription = :subscription and (key, part) > (:key, :part) and key <> '' order by key, part limit :step;

-- name: parts
select part, value from postroad.state where subscription = :subscription and key = :key and part > :after
order by part limit :step;

-- name: named_parts
select value from postroad.state where subscription = :subscription and key = :key and part in :parts order by part;

-- name: parked
select awaits, message from postroad.delivery where awaits in :waits;

-- name: blocking
select message from postroad.delivery where subscription = :subscription and key = :key and holds;

-- name: pending_blobs
select checksum from postroad.erased_blob where subject = :subject;

-- name: remove_sqlite
delete from postroad.delivery where message in :numbers and +claim is null
returning message, subscription, key, recipients, error;

-- name: remove_postgresql
-- A row that is locked is being claimed or changed. Waiting for it could deadlock with a worker.
delete from postroad.delivery where ctid = any (array(
    select ctid from postroad.delivery where message in :numbers and claim is null for update skip locked
))
returning message, subscription, key, recipients, error;

-- name: record_outcomes
insert into postroad.outcome (message, subscription, at, outcome)
select seq, :subscription, postroad.now(), 'erased' from postroad.message where seq in :numbers
on conflict do nothing;

-- name: requests
select seq from postroad.message where seq in :numbers 
    and (headers like :request or headers like :reply or headers like :part);

-- name: blank
update postroad.message set body = null, headers = null, erased_at = postroad.now()
where seq in :numbers and erased_at is null returning seq;

-- name: delete_failures
delete from postroad.failure where message in :numbers returning error;

-- name: delete_failures_in
delete from postroad.failure where message in :numbers and subscription = :subscription;

-- name: blank_errors_in
update postroad.delivery set error = 'erased'
where message in :numbers and subscription + 0 = :subscription and error is not null and claim is null;

-- name: add_blob
insert into postroad.erased_blob as b values (:checksum, :subject, :sent_at, postroad.now())
on conflict (checksum, subject) do update set erased_at = excluded.erased_at,
    sent_at = case when excluded.sent_at > b.sent_at then excluded.sent_at else b.sent_at end;
