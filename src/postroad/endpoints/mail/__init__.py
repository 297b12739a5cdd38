"""Attachments from an IMAP mailbox."""
