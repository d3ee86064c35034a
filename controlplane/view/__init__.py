"""What the page shows, whether of a live cluster, a recording or a simulated run."""
