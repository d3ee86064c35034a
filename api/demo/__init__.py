"""Scenarios played on a testbed, with real packets and checked answers."""
