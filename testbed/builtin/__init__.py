"""A v1model switch in Python that serves P4Runtime as BMv2 does."""

from hire.testbed.builtin.switch import BuiltinSwitch

__all__ = ["BuiltinSwitch"]
