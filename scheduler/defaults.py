"""Kept apart so that the command line can show it without loading the scheduler."""

DEFAULT_POLICY = "hire-plus"
