"""Workload models: analysed, fitted and drawn from."""
