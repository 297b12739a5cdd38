"""The SQLite store. It takes the same steps as the PostgreSQL routines, which give the reasons."""
