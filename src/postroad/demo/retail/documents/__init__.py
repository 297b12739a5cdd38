"""The documents that suppliers exchange with us: one model, and a module for each family of formats."""
