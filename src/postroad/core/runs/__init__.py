"""One run of a handler: the claimed message, its context, and the effects of its commit."""
