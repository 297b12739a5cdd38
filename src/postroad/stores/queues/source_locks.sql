-- name: acquire
insert into postroad.source_lock as held (name, worker) values (:name, :worker)
on conflict (name) do update set
    worker = excluded.worker,
    crash_count = held.crash_count + case when held.worker = excluded.worker then 0 else 1 end
where held.worker = excluded.worker or held.worker not in (select id from postroad.worker)
returning crash_count;

-- name: release
delete from postroad.source_lock where name = :name and worker = :worker;
