"""What a frame costs on a bare built-in switch, with tracing on and off, beside an earlier release.

python benchmarks/forwarding.py [PYTHON_OF_THE_RELEASE]
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

import hire

PROGRAM = Path(__file__).parents[1] / "tests/testbed/switches/builtin/programs/matching"
FILES = PROGRAM.with_suffix(".json"), PROGRAM.with_suffix(".p4info.txtpb")
FRAME = bytes(range(2, 66))
FRAMES, REPEATS = 3000, 5


def cpu_s():
    """Of this process and of the one that runs its switches."""
    times = (child.cpu_times() for child in psutil.Process().children())
    return time.process_time() + sum(each.user + each.system for each in times)


def microseconds_a_frame(run):
    costs = []
    for _ in range(REPEATS):
        started = cpu_s()
        run()
        costs.append((cpu_s() - started) / FRAMES * 1e6)
    return min(costs)


def measure(options):
    with hire.bare_switch(*FILES, **options) as switch:
        switch.send(1, FRAME)
        [(port, _)] = switch.collect()

        def burst():
            for _ in range(FRAMES):
                switch.send(1, FRAME)
            assert len(switch.collect()) == FRAMES

        def one_by_one():
            for _ in range(FRAMES):
                switch.send(1, FRAME)
                switch.expect(port)

        return [microseconds_a_frame(run) for run in (burst, one_by_one)]


def main():
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(json.loads(sys.argv[2]))))
        return
    rows = [("the release", python, {}) for python in sys.argv[1:]]
    rows += [(f"tracing={on}", sys.executable, {"tracing": on}) for on in (False, True)]
    print(f"{'CPU microseconds a frame':26}{'burst':>12}{'one by one':>12}")
    for name, python, options in rows:
        costs = json.loads(subprocess.check_output([python, __file__, "--measure", json.dumps(options)]))
        print(f"{name:26}" + "".join(f"{cost:12.1f}" for cost in costs))


if __name__ == "__main__":
    main()
