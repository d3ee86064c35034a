"""Measuring real programs: under limits, and beside other work."""
