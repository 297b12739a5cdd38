"""The process that keeps workers running, and does the store's maintenance."""
