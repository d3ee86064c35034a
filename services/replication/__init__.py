"""Replicators: Harmonia (steering.p4) and HovercRaft (gather.p4)."""
