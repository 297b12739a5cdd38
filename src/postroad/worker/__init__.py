"""A worker: it claims messages, runs each as if it were alone, and settles them."""
