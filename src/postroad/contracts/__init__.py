"""Checks a service against its contract, and describes it as AsyncAPI or a diagram."""
