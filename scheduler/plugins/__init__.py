"""The parts of which `hire-plus` and `flow-time` are composed."""
