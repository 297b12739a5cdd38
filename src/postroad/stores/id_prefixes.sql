-- name: sqlite
select value from json_each(:prefixes) as prefix where exists (
    select 1 from postroad.message where id >= prefix.value and id < prefix.value || '~' and channel = :channel
);

-- name: postgresql
select value from json_array_elements_text(cast(:prefixes as json)) as prefix where exists (
    select 1 from postroad.message where id >= prefix.value and id < prefix.value || '~' and channel = :channel
    offset 0
);
