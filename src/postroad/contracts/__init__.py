"""Holds a service to its contract, and describes it as AsyncAPI or a diagram."""
