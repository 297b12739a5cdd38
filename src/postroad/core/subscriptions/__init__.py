"""A subscription: the messages that it takes, the step that each goes through, and its contract."""
