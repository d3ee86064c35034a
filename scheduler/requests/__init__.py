"""Tenants' requests, the CompStore, and their expansion into jobs."""
