"""What a message is: its type, envelope, id, key, headers and channel."""
