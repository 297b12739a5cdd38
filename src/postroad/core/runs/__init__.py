"""One run of a handler: the claimed message, its context, and what its commit does."""
