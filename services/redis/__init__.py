"""A gateway that speaks Redis's protocol for a cache, a coordinator or a replicator."""
