"""The resident P4 program."""
