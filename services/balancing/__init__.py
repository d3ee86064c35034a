"""The load balancer: R2P2 (steering.p4)."""
