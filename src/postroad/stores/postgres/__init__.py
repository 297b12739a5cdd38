"""The PostgreSQL store. Its hot paths are the functions in `routines/`."""
