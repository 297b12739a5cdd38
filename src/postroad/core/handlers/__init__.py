"""An application's functions and their options: handlers, resources and middleware."""
