"""The HTTP API, its reports, Prometheus metrics and the live page."""
