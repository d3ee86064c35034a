"""All switches together: the network's description, connections, link probes and IP routes."""
