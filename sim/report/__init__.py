"""The figures of a set of runs."""
