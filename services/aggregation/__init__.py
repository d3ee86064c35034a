"""Aggregators: SHArP and DAIET (gather.p4)."""
