"""As root: mn --custom examples/mininet/custom.py --switch builtin --controller hire --topo tree,2,2"""

from hire.mininet import controllers, switches

__all__ = ["controllers", "switches"]
