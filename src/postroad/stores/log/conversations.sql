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

-- name: contents
select seq, headers, accepted_at, id, channel, type, source, body, content_type, key, version, correlation_id,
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
select coalesce(max(number), 0) from postroad.conversation_update where correlation_id = :id;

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
