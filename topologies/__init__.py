"""What the cluster is: its graph, switch types and routes."""
