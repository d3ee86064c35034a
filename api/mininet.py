"""For users' own Mininet scripts. A file for `mn --custom` imports `switches` and `controllers` from here."""

from hire.testbed.mininet_nodes import Bmv2Switch, BuiltinSwitch, HireController, controllers, switches

__all__ = ["Bmv2Switch", "BuiltinSwitch", "HireController", "controllers", "switches"]
