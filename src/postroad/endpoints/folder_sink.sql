-- name: is_unfinished
select 1 from postroad.delivery where message = :message limit 1;
