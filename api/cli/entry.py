"""The `hire` script. It imports nothing until it can end quietly on Ctrl-C."""

import signal


def main() -> None:
    # Nothing has to be cleaned up yet, and a library that is interrupted as it loads prints a traceback.
    usual = signal.signal(signal.SIGINT, signal.SIG_DFL)
    import hire.common.own_process  # noqa: F401
    from hire.cli import main as commands

    signal.signal(signal.SIGINT, usual)
    commands.main()
