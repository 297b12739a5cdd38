"""One run of a handler: its context, the signals that it may raise, and what its commit does."""
