-- name: record
insert into postroad.queue_change (subscription, keys, messages) values (:subscription, :keys, :messages);
