"""The built-in policies. None imports another."""
