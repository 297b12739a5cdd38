-- name: now
select postroad.now();

-- name: channels_since
select distinct m.channel from postroad.delivery d join postroad.message m on m.seq = d.message
where d.subscription = :id and m.kind = 'event' and m.accepted_at >= :since;

-- name: withdraw
delete from postroad.delivery as d
where subscription = :id and claim is null and state <> 'dead' and attempts = 0 and exists (
    select 1 from postroad.message m
    where m.seq = d.message and m.channel in :channels and m.kind = 'event' and m.accepted_at >= :since
)
returning message, key;

-- name: record_withdrawn
insert into postroad.outcome (message, subscription, at, outcome)
select seq, :id, postroad.now(), 'filtered' from postroad.message where seq in :messages
on conflict do nothing;
