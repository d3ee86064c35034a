"""What runs on hosts. Standard library only, so that a process starts quickly."""
