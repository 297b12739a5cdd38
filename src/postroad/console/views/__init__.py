"""The views: each takes a `RequestContext` and returns a response. `application` maps paths to them."""
