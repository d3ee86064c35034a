"""HIRE: one scheduler for in-network computing."""
