"""A folder for each built-in transport, the registry of URL schemes, and helpers that both share."""
