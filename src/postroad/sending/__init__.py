"""How messages enter the store: sends, requests, sources and backpressure."""
