"""Kept apart so that the command line can show them without loading the scheduler."""

DEFAULT_POLICY = "hire-plus"
DEFAULT_FAIRNESS = 0.2
