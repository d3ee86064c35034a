"""hire-plus: our own policy."""
