"""Erases one person's or tenant's data from the store."""
