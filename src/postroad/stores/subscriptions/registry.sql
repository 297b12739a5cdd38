-- name: buses
select name from postroad.bus;
