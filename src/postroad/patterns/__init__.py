"""The Enterprise Integration Patterns. Each is a subscription whose step acts through a `UnitOfWork`."""
