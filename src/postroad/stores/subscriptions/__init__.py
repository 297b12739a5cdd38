"""What the store knows of each service: subscriptions, routes and contracts."""
