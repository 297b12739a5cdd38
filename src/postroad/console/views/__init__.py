"""The views: each takes a `RequestContext` and returns a response. `routes` maps paths to them."""
