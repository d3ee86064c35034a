import os
import subprocess
from pathlib import Path

import pytest

from hire.common.errors import HireError, InputError
from hire.common.limits import parse_levels, parse_limits
from hire.profiler import network, stressors
from hire.profiler.running import ANYWHERE, Command, Metric, run, run_well, usual_speed


def shell(line, **options):
    return Command(("sh", "-c", line), **options)


@pytest.mark.parametrize(
    ("pattern", "output", "number"),
    [
        ("Requests/sec", "Requests/sec: 1\nRequests/sec:  12,345.5\n", 12345.5),
        ("p99", "p50=1 p99 = 2.5e-3 s", 0.0025),
        (r"(\S+) ops/s", "run 7: 88.5 ops/s", 88.5),
        ("took", "took\n5", None),
        ("took", "", None),
    ],
)
def test_a_figure_is_the_last_one_printed(pattern, output, number):
    assert Metric(pattern, True).read(output) == number


def test_a_latency_is_better_when_low():
    assert run_well(shell("echo took 4 ms", metric=Metric("took", higher_is_better=False)))[0] == 0.25


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (shell("echo oops >&2; exit 3"), "sh failed with status 3. Its last output:\n  oops"),
        (shell("kill -TERM $$"), "ended by a signal"),
        (shell("sleep 100", timeout_s=0.05), "still running"),
        (shell("echo rate 0", metric=Metric("rate", True)), "printed no number above 0"),
    ],
)
def test_a_failure_says_why(program, message):
    with pytest.raises(HireError, match=message):
        run_well(program)


def test_a_daemon_does_not_outlive_its_run(tmp_path):
    note = tmp_path / "pid"
    run_well(shell(f"(setsid sh -c 'echo $$ > {note}; exec sleep 100' &); until [ -s {note} ]; do :; done"))
    assert not Path("/proc", note.read_text().strip()).exists()


def test_a_neighbour_runs_again_and_again_and_its_failure_is_told(tmp_path):
    count = tmp_path / "count"
    third_fails = shell(f"echo >> {count}; [ $(wc -l < {count}) -lt 3 ]")
    with (
        pytest.raises(HireError, match="in the background"),
        stressors.neighbour(third_fails, ANYWHERE) as it,
    ):
        it.pace(1)
        assert it.result.status == 1
    assert count.read_text() == "\n" * 3


def test_a_run_is_compared_with_its_nearest_undisturbed_runs():
    drifting = {turn: 1 if turn < 50 else 2 for turn in range(0, 100, 10)}
    assert (usual_speed(drifting, 15), usual_speed(drifting, 85)) == (1, 2)


def test_the_network_limit_is_inside_a_namespace_of_its_own():
    if lack := network.missing_for_namespace(1e6):
        pytest.skip(lack.what)
    around = network.namespace(1e6)
    tc = around.setup[-1][0]
    before = subprocess.check_output([tc, "qdisc", "show", "dev", "lo"])
    line = f"id -u; readlink /proc/self/ns/net; {tc} qdisc show"
    user, inside, qdiscs = run(shell(f"({line}) >&2"), around).output.split("\n", 2)
    assert (int(user), "rate 8Mbit" in qdiscs) == (os.geteuid(), True)
    assert inside != str(Path("/proc/self/ns/net").readlink())
    assert subprocess.check_output([tc, "qdisc", "show", "dev", "lo"]) == before


def test_limits_as_people_type_them():
    assert parse_limits("CPU=500m, memory=1GiB,disk=20MB/s,network=80Mbit") == {
        "cpu": 0.5,
        "memory": 2**30,
        "disk": 2e7,
        "network": 1e7,
    }
    assert parse_levels("network=8Mbps,8Mb/s,1MB,disk") == {"network": [1e6] * 3, "disk": []}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("memroy=1GB", "did you mean 'memory'"),
        ("memory=100", "with a unit"),
        ("disk=fast", "20MB/s"),
        ("cpu=0", "below the least"),
        ("cpu=0,5", "below the least"),
        ("cpu=1,5", "one limit"),
        ("cpu=1,cpu=2", "twice"),
    ],
)
def test_a_bad_limit_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_limits(text)
