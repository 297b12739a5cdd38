"""The store's tables are not models, but Django sends `post_migrate` only to apps that have this module."""
