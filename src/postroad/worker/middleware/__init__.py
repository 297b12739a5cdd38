"""Features that run around every message: Postroad's own, and the application's middleware."""
