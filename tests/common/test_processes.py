import os
import signal
import sys

import psutil
import pytest

from hire.common.errors import HireError, InputError
from hire.common.processes import Child, wait_until

PRELUDE = "import asyncio, os, signal, subprocess, sys, time\nfrom hire.common.processes import *\n"


def python(script):
    return [sys.executable, "-c", PRELUDE + script]


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("script", "error", "words"),
    [
        ("report_start(InputError('a bad flag')); time.sleep(99)", InputError, "a bad flag"),
        ("report_start(HireError('no port'))", HireError, "no port"),
        ("sys.exit('last words')", HireError, "last words"),
    ],
)
def test_a_child_that_does_not_start_is_stopped_and_says_why(tmp_path, script, error, words):
    child = Child(python(script), tmp_path / "log", answers=True)
    with pytest.raises(HireError, match=words) as raised:
        child.wait_until_ready("it")
    assert (type(raised.value), child.returncode is not None) == (error, True)


def test_a_child_that_never_reports_is_given_up(tmp_path):
    child = Child(python("time.sleep(99)"), tmp_path / "log", answers=True)
    with pytest.raises(HireError):
        child.wait_until_ready("it", timeout_s=0)
    assert child.returncode == -signal.SIGKILL


def test_stopping_kills_a_child_that_ignores_sigterm_and_its_group(tmp_path):
    script = (
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "print(subprocess.Popen(['sleep', '99']).pid, file=sys.stderr, flush=True)\n"
        "report_start(); time.sleep(99)"
    )
    with Child(python(script), tmp_path / "log", answers=True) as child:
        child.wait_until_ready("it")
        child.stop(grace_s=0.05)
    assert child.returncode == -signal.SIGKILL
    assert wait_until(lambda: has_ended(int(child.log_tail(1))), 60)


@pytest.mark.parametrize(
    "script",
    [
        "import os; exit_with_parent(os.getppid()); report_start(); time.sleep(99)",
        "async def main():\n    stopping = stop_event(True); report_start(); await stopping.wait()\n"
        "asyncio.run(main())",
    ],
)
def test_a_child_exits_when_its_parent_is_killed(tmp_path, script):
    parent_script = (
        f"child = Child({python(script)!r}, answers=True); child.wait_until_ready('it')\n"
        "print(child.pid, file=sys.stderr, flush=True); report_start(); time.sleep(99)"
    )
    with Child(python(parent_script), tmp_path / "log", answers=True) as parent:
        parent.wait_until_ready("the parent")
        pid = int(parent.log_tail(1))
        assert not has_ended(pid)
        os.kill(parent.pid, signal.SIGKILL)
        assert wait_until(lambda: has_ended(pid), 60)
