"""How a message class becomes JSON and comes back equal."""
