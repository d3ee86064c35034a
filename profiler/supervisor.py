"""Stands between the profiler and one command, so that nothing the command starts outlives it.

It is run as a module, with its orders as JSON, and adopts every orphan, so daemons cannot slip away. Standard
input is a socket to the profiler. Each byte from it is the per cent of the time that the command may run. Its
closing, even by the profiler's death, ends the command. One JSON report goes back.
"""

import json
import os
import resource
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from hire.common.descendants import adopt_orphans, descendants, end_all, tell

PROFILER = 0
PERIOD_S = 0.04
"""A command that may run part of the time is stopped and continued once in this time."""
BLOCK = 512


def counters() -> dict[str, float]:
    """CPU seconds and disk bytes of the processes that have ended, and bytes through this namespace."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    interfaces = psutil.net_io_counters(pernic=True, nowrap=False).values()
    return {
        "cpu": usage.ru_utime + usage.ru_stime,
        "read": usage.ru_inblock * BLOCK,
        "written": usage.ru_oublock * BLOCK,
        "network": sum(max(each.bytes_recv, each.bytes_sent) for each in interfaces),
    }


class Supervisor:
    """Runs the command of its orders, again and again if they say so, for its duty's share of the time."""

    def __init__(self, orders: dict[str, Any]) -> None:
        self.orders = orders
        self.duty: float = orders["duty"]
        self.stopped = False
        self.dismissed = False
        self.known: list[psutil.Process] = []
        self.newest_pid = ""
        self.signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        # An orphan may signal what it takes for its parent.
        for number in (signal.SIGCHLD, signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, lambda *_: None)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "dismissed", True))

    def start(self) -> tuple["subprocess.Popen[bytes]", float]:
        """The clock starts in the child, since joining a control group can take many milliseconds."""
        clock, stamp = os.pipe()

        def prepare() -> None:
            if self.orders["cores"]:
                os.sched_setaffinity(0, self.orders["cores"])
            for group in self.orders["groups"]:
                Path(group, "cgroup.procs").write_text(str(os.getpid()))
            os.write(stamp, repr(time.monotonic()).encode())

        child = subprocess.Popen(
            self.orders["command"],
            stdin=subprocess.DEVNULL,
            stdout=None if self.orders["keep_output"] else subprocess.DEVNULL,
            preexec_fn=prepare,
            process_group=0,
        )
        os.close(stamp)
        with os.fdopen(clock) as file:
            return child, float(file.read() or time.monotonic())

    def pace(self) -> float:
        """Stops or continues the command as its duty demands. Returns the seconds until that changes."""
        phase = time.monotonic() / PERIOD_S % 1
        if self.stopped != (phase >= self.duty):
            self.stopped = not self.stopped
            tell(self.known, signal.SIGSTOP if self.stopped else signal.SIGCONT)
            # Listing reads every process of the machine, so it is skipped while no new id has been given out.
            if self.stopped and (newest := Path("/proc/loadavg").read_text().split()[-1]) != self.newest_pid:
                self.known, self.newest_pid = descendants(), newest
                tell(self.known, signal.SIGSTOP)
        return ((1 if self.stopped else self.duty) - phase) * PERIOD_S if 0 < self.duty < 1 else 3600

    def watch(self, child: "subprocess.Popen[bytes]", deadline: float) -> None:
        self.stopped = False
        while child.poll() is None and not self.dismissed and (left := deadline - time.monotonic()) > 0:
            ready = select.select([PROFILER, self.signals], [], [], min(left, self.pace()))[0]
            if self.signals in ready:
                os.read(self.signals, 4096)
            if PROFILER in ready:
                if heard := os.read(PROFILER, 4096):
                    self.duty = heard[-1] / 100
                else:
                    self.dismissed = True

    def run(self) -> dict[str, Any]:
        for step in self.orders["setup"]:
            done = subprocess.run(step, capture_output=True, text=True, check=False)
            if done.returncode:
                return {"error": f"{Path(step[0]).name}: {done.stderr.strip()}"}
        before = counters()
        seconds = 0.0
        while True:
            child, started = self.start()
            self.watch(child, started + self.orders["timeout"])
            seconds += time.monotonic() - started
            end_all()
            if child.returncode != 0 or not self.orders["repeat"]:
                break
        used = {name: count - before[name] for name, count in counters().items()}
        memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        return used | {"status": child.returncode, "seconds": seconds, "memory": memory}


def main() -> None:
    adopt_orphans()
    supervisor = Supervisor(json.loads(sys.argv[1]))
    try:
        report = supervisor.run()
    except OSError as error:
        report = {"error": f"{error.filename}: {error.strerror}"}
    except subprocess.SubprocessError:
        report = {"error": "the command could not be moved into its control group"}
    finally:
        end_all()
    if supervisor.dismissed:  # the profiler may be dead
        for group in supervisor.orders["groups"]:
            with suppress(OSError):
                Path(group).rmdir()
    with suppress(BrokenPipeError):
        os.write(PROFILER, json.dumps(report).encode())


if __name__ == "__main__":
    main()
