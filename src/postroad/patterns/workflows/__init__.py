"""Workflows: one `async def`, which runs again from its record whenever something that it awaits arrives."""
