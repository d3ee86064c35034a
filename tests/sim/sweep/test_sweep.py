"""`hire sweep` as users run it: real processes, real signals and a real Dask cluster on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from plugin import install_policy
from rows import write_batch_tasks

import hire.scheduler
import hire.sim
import hire.topologies
from hire.common.errors import InputError
from hire.sim.config import SimConfig
from hire.sim.results.store import SCHEMAS, load_result
from hire.sim.run import simulate
from hire.sim.sweep.cluster import WorkerPool, connect
from hire.sim.sweep.identity import identify
from hire.sim.sweep.task import RunRequest

COMMAND = "from hire.cli.main import main; main()"
GATED = """
import os, pathlib, time
from hire.scheduler.policies.hire.policy import Hire

def Policy():
    here = pathlib.Path(__file__).parent
    if (here / "gate").exists():
        (here / f"waiting-{os.getpid()}").touch()
    while (here / "gate").exists():
        time.sleep(0.02)
    return Hire()
"""
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def until(condition):
    deadline = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Lab:
    """A copy of HIRE to edit, a trace, and a policy `gated` that waits for as long as a file exists."""

    def __init__(self, folder):
        self.folder, self.gate, self.out = folder, folder / "gate", folder / "out"
        self.processes = []
        self.copy_hire(folder)
        install_policy(folder, "gated", GATED)
        write_batch_tasks(folder / "t.csv", jobs=10)

    def copy_hire(self, folder):
        for package in (hire, hire.topologies, hire.scheduler, hire.sim):
            shutil.copytree(
                package.__path__[0], folder.joinpath(*package.__name__.split(".")), dirs_exist_ok=True
            )

    def start(self, *arguments, first=()):
        path = os.pathsep.join(map(str, [*first, self.folder]))
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": path, "PYTHONSAFEPATH": "1", "TMPDIR": str(self.folder)},
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.processes.append(process)
        return process

    def sweep(self, grid, *flags, first=()):
        (self.folder / "grid.yaml").write_text(
            f"trace: t.csv\ntopology: fat-tree:2\nswitches: random2\n{grid}"
        )
        return self.start("-c", COMMAND, "sweep", "grid.yaml", "--out", self.out, *flags, first=first)

    def waiting_run(self):
        marker = until(lambda: next(self.folder.glob("waiting-*"), None))
        marker.unlink()
        return psutil.Process(int(marker.name.removeprefix("waiting-")))


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    for process in lab.processes:
        process.kill()
        process.communicate()


def finish(process, status=0):
    stdout, stderr = process.communicate(timeout=90)
    assert process.returncode == status, stderr
    assert "Traceback" not in stderr
    return stdout, stderr


def states(stdout):
    return [run["state"] for run in json.loads(stdout)["runs"]]


def tables(directory):
    result = load_result(directory)
    return [result.scan(name).drop("wall_ms", "solver_ms", strict=False).collect().rows() for name in SCHEMAS]


def test_a_local_sweep_outlives_a_killed_run_stops_cleanly_and_goes_on(lab):
    install_policy(lab.folder, "faulty", "def Policy():\n    return 1 / 0\n")
    lab.gate.touch()
    sweep = lab.sweep("policies: [hire, gated]\nseeds: [7]", "--workers", 1, "--json")
    lab.waiting_run().kill()
    second_try = lab.waiting_run()
    sockets = psutil.Process(sweep.pid).net_connections()
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
    os.killpg(sweep.pid, signal.SIGINT)
    stdout, stderr = finish(sweep, 130)
    assert (states(stdout), stderr) == (["done", "pending"], "")
    assert ended(second_try)
    result = Path(json.loads(stdout)["runs"][0]["directory"])
    assert {path.name for path in lab.out.iterdir()} == {".lock", result.name}

    simulate(load_result(result).config, lab.folder / "alone")
    assert tables(result) == tables(lab.folder / "alone")

    lab.gate.unlink()
    stdout, stderr = finish(lab.sweep("policies: [hire, faulty, gated]\nseeds: [7]"), 1)
    assert "1 done, 1 reused, 1 failed" in stdout
    assert "faulty, random2, mu 1, seed 7: ZeroDivisionError" in stderr
    assert "return 1 / 0" in next(lab.out.glob("faulty*.log")).read_text()


def test_a_cluster_loses_a_worker_and_refuses_another_version(lab):
    card = lab.folder / "scheduler.json"
    lab.start("-m", "distributed.cli.dask_scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", card)
    worker = ("-m", "distributed.cli.dask_worker", *LOOPBACK, "--no-nanny", "--nthreads", 1)
    workers = [lab.start(*worker, "--scheduler-file", card) for _ in range(2)]
    for process in workers:
        assert any("Registered to" in line for line in process.stderr)
    address = json.loads(card.read_text())["address"]

    lab.gate.touch()
    sweep = lab.sweep("policies: gated\nseeds: [0, 1]", "--scheduler", address, "--json")
    run = lab.waiting_run()
    next(process for process in workers if process.pid == run.ppid()).kill()
    until(lambda: ended(run))
    lab.gate.unlink()
    stdout, _ = finish(sweep)
    assert states(stdout) == ["done", "done"]
    assert json.loads(stdout)["estimate_s"] > 0
    assert sorted(load_result(path).config.seed for path in lab.out.glob("gated*")) == [0, 1]

    edited = lab.folder / "edited"
    lab.copy_hire(edited)
    with (edited / "hire/sim/engine.py").open("a") as engine:
        engine.write("PAUSE_ABOVE = 0.5\n")
    _, stderr = finish(lab.sweep("policies: gated\nseeds: [0, 1]", "--scheduler", address, first=[edited]), 2)
    assert "worker tcp://127.0.0.1:" in stderr
    assert ": it has HIRE " in stderr


@pytest.mark.parametrize(
    "address", ["127.0.0.1", "pigeon://127.0.0.1:1", "127.0.0.1:99999", "tls://127.0.0.1:1"]
)
def test_an_address_that_cannot_work_is_refused_at_once(address):
    with pytest.raises(InputError, match=r"not the address|needs certificates"), connect(address, None, None):
        pass


def test_a_worker_that_lacks_a_policys_files_runs_those_that_came_along(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (home := tmp_path / "home").mkdir()
    (home / "my_base.py").write_text("from hire.scheduler.policies.baselines.k8 import K8\n")
    (home / "mine.py").write_text("import my_base\nclass Mine(my_base.K8): ...\n")
    (home / "unrelated.py").touch()
    trace = write_batch_tasks(tmp_path / "t.csv", jobs=2)
    config = SimConfig(policy=f"{home}/mine.py:Mine", trace=trace, topology="fat-tree:2")
    order = RunRequest(config, identity := identify([config]))
    with connect(None, 1, tmp_path) as local:
        pool = WorkerPool(local._client, remote=True)
        pool.check([config], identity)
        shutil.rmtree(home)
        ((_, outcome),) = pool.run([order], lambda _: None)
    assert outcome.verdict.error is None
    assert json.loads(outcome.files["run.json"])["config"]["policy"] == "mine.py:Mine"
