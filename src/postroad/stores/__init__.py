"""Where messages rest. `Store` says what a store does; `sqlite` and `postgres` say how."""
