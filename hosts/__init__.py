"""What runs on a host whatever the service. Standard library only, so that a task starts quickly."""
