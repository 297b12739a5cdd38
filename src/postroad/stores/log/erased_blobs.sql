-- name: pending
select checksum, subject, sent_at, erased_at from postroad.erased_blob order by checksum;

-- name: forget
-- Not if another message that referred to the blob has been erased meanwhile.
delete from postroad.erased_blob where checksum = :checksum and subject = :subject and erased_at = :erased_at;
