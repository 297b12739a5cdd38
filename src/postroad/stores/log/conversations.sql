-- name: messages
select message from postroad.conversation where correlation_id = :id;

-- name: is_under_way
-- A document that no handler takes is a result, which may be meant for the watcher alone.
select 1 where exists (select 1 from postroad.state where correlation_id = :id) or exists (
    select 1 from postroad.conversation c where c.correlation_id = :id
        and (
            select count(*) from postroad.delivery d where d.message = c.message and d.state || '' <> 'dead'
                and (d.subscription <> 0 or (select kind from postroad.message where seq = d.message) <> 'document')
        ) > 0
);

-- name: unfinished_effects
with recursive effect (seq) as (
    select cause from postroad.message where seq = :sibling
    union all
    select m.seq from effect join postroad.message m on m.cause = effect.seq where m.seq <> :sibling
)
select 1 from effect
where (select count(*) from postroad.delivery d where d.message = effect.seq and d.state || '' <> 'dead') > 0 limit 1;

-- name: cancelled_runs
-- It starts from the running messages, which are few, since each workflow of a large conversation asks.
select 1 from postroad.running r
where (select coalesce(correlation_id, id) from postroad.message where seq = r.message) = :id
    and (select count(*) from postroad.delivery d where d.message = r.message and d.is_cancelled) > 0 limit 1;

-- name: faults
select c.message, d.died_at, coalesce(s.bus || '/' || s.name, ''), d.reason, d.error
from postroad.conversation c join postroad.delivery d on d.message = c.message
left join postroad.subscription s on s.id = d.subscription where c.correlation_id = :id and d.state || '' = 'dead'
union all
select c.message, o.at, coalesce(s.bus || '/' || s.name, ''),
    case o.outcome when 'discarded' then coalesce(o.reason, 'failed') else o.outcome end, o.outcome
from postroad.conversation c join postroad.outcome o on o.message = c.message
left join postroad.subscription s on s.id = o.subscription where c.correlation_id = :id and o.outcome <> 'filtered'
    and (select type from postroad.message where seq = o.message) <> 'postroad.timer'
    and not exists (select 1 from postroad.action a where a.original = o.message)  -- its edit goes on in its place
order by 2, 1 limit :step;

-- name: contents
select seq, headers, erased_at, accepted_at, id, channel, type, source, body, content_type, key, version, correlation_id,
    causation_id, tenant, priority
from postroad.message where seq in :numbers;

-- On SQLite, the rest run on the file of updates.

-- name: lock_sqlite
select 1;

-- name: lock_postgresql
select pg_advisory_xact_lock(x'706f7376'::integer, hashtext(:id));

-- name: appended
select message from postroad.conversation_update where correlation_id = :id and progress is null;

-- name: last_number
-- Starting from the clock keeps a watcher's cursor valid after all the earlier updates have been pruned.
select coalesce(max(number), cast(postroad.now() * 1000 as bigint)) from postroad.conversation_update where correlation_id = :id;

-- name: append_sqlite
insert into postroad.conversation_update
select :id, :last + key + 1, json_extract(value, '$[0]'), coalesce(json_extract(value, '$[1]'), postroad.now()),
    json_extract(value, '$[2]'), json_extract(value, '$[3]')
from json_each(:rows);

-- name: append_postgresql
insert into postroad.conversation_update
select :id, :last + ordinality, (value->>0)::bigint, coalesce((value->>1)::float8, postroad.now()), value->>2, value->>3
from json_array_elements(cast(:rows as json)) with ordinality;

-- name: updates
select number, message, at, subscription, progress from postroad.conversation_update
where correlation_id = :id and number > :after order by number limit :step;

-- name: progress_of
select 1 from postroad.conversation_update
where correlation_id in :ids and message in :messages and progress is not null limit 1;

-- name: erase_progress
-- The rows stay, so that no watcher's cursor is given out again. There is no message 0, so watchers skip them.
update postroad.conversation_update set message = 0, progress = 'null'
where correlation_id in :ids and message in :messages and progress is not null;
