"""A v1model switch in Python that serves P4Runtime as BMv2 does."""

from hire.testbed.switches.builtin.switch import BuiltinTarget

__all__ = ["BuiltinTarget"]
