"""A network of switches that run users' own programs, with no controller of ours."""
