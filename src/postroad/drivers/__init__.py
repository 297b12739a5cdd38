"""A user's connection as a transaction: for the outbox, and for handlers that take `db`."""
