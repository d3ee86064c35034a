"""Caches: NetCache, DistCache and IncBricks (cache.p4)."""
