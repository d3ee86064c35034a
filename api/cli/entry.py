"""The `hire` script. It imports nothing until it can end quietly on Ctrl-C."""

import signal
import sys
import threading


def _interrupt_again(swallowed: "sys.UnraisableHookArgs") -> None:
    """A Ctrl-C that lands where no exception can leave, such as in a finaliser, would be lost."""
    if swallowed.exc_type is KeyboardInterrupt:
        threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(swallowed)


def main() -> None:
    # Nothing has to be cleaned up yet, and a library that is interrupted as it loads prints a traceback.
    usual = signal.signal(signal.SIGINT, signal.SIG_DFL)
    import hire.common.own_process  # noqa: F401
    from hire.cli import main as commands

    signal.signal(signal.SIGINT, usual)
    sys.unraisablehook = _interrupt_again
    commands.main()
