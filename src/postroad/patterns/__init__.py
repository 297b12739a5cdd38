"""The pattern catalogue. Each is a subscription whose step acts only through its turn."""
