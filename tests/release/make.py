"""Has the installed HIRE write one small file of each format into a folder. README.md says when."""

import json
import random
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from live import eventually, hire_json, one
from live import hire as run

import hire

BUILTIN = {"switch": "builtin", "net": "local"}
REQUESTS = [
    one("replicas", "coordinator", {"server": {"containers": 3, "cpu": 1, "mem": "1GB"}}),
    one("chain", "coordinator", {"netchain": {"sram": "250kB", "ft": 1}}),
    one("cache", "cache", {"netcache": {"sram": "500kB"}}),
    one("sums", "aggregator", {"sharp": {}}, workers=2),
]


def trace(out):
    draw = random.Random(1)
    rows = ["# hire-trace 1 synthetic", "job,group,arrival_s,duration_s,tasks,cores,mem_gb,parents,priority"]
    for job in range(30):
        arrival, priority = round(job * 2 + draw.random(), 1), "low" if job % 7 else "high"
        for group in range(draw.randint(1, 3)):
            sizes = (
                draw.randint(20, 200),
                draw.randint(1, 16),
                draw.choice([4, 8, 32]),
                draw.choice([8, 64]),
            )
            parent = f"g{group - 1}" if group else ""
            rows.append(",".join(map(str, (f"j{job}", f"g{group}", arrival, *sizes, parent, priority))))
    (out / "inputs/contended.csv").write_text("\n".join(rows) + "\n")


def offline(out, scratch):
    run("workload", "fit", "inputs/contended.csv", "--out", "model.yaml", cwd=out)
    run("workload", "generate", "model.yaml", "--jobs", 12, "--out", "generated.csv", cwd=out)
    limits = ["--grid", "cpu=0.3,0.6,1", "--repeats", 1, "--", "awk", "BEGIN { while (n < 2e7) n++ }"]
    run("profile", "--from", "sqlite", "--out", out / "profile.yaml", *limits)
    (done,) = hire_json("sweep", out / "inputs/grid.yaml", "--workers", 1, "--out", scratch / "sweep")["runs"]
    shutil.copytree(scratch / "sweep" / Path(done["directory"]).name, out / "result")
    shutil.copy(Path(__file__).parents[1] / "examples/own-service-program/manifest.json", out)


def journal(out, state):
    run("up", "--detach", "--topology", "triangle", "--switch", "builtin", "--net", "local", "--state", state)
    try:
        cluster = hire.connect(state)
        cluster.drain("s3")
        for request in REQUESTS:
            assert cluster.submit(request)["live"]
        assert len(set(cluster.request("replicas")["composites"]["x"]["servers"])) == 1
        cluster.submit(one("waits", "coordinator", {"netchain": {"sram": "22MB", "ft": 1}}))
        text = (state / "testbed/testbed.json").read_text()
        network = json.loads(text)
        (out / "network.json").write_text(text.replace(str(Path(network["agent"]).parent), "TESTBED"))
        shutil.copytree(network["bindings"], out / "bindings")
    finally:
        run("down", "--state", state)
    with closing(sqlite3.connect(state / "journal.sqlite")) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        lines = [f"PRAGMA user_version = {version};", *database.iterdump()]
    (out / "journal.sql").write_text("\n".join(lines) + "\n")


def task_data(out):
    with hire.live_cluster("single", **BUILTIN) as cluster:
        cluster.submit(one("cache", "cache", {"server": {"containers": 1}}))
        with cluster.open("cache/x") as cache:
            cache.put("greeting", "hello")
        (task,) = cluster.testbed.ask("census")["running"]
        data = cluster.testbed.ask("freeze", task=task)["data"]
    (out / "task-data.json").write_text(json.dumps(data) + "\n")


def recording(out, policy):
    (out / "recordings").mkdir(exist_ok=True)
    record = out / f"recordings/{policy}.jsonl"
    with hire.live_cluster("leaf-spine:3,2,2", policy=policy, record=record, **BUILTIN) as cluster:

        def placed(name):
            return cluster.request(name, wait=30)["composites"]["x"]

        for request in REQUESTS:
            assert cluster.submit(request)["live"]
        cluster.submit(one("copies", "replicator", {"server": {"containers": 3}}))
        cluster.submit(out / "inputs/request.yaml")
        host = placed("replicas")["servers"][0]
        cluster.testbed.set_host(host, False)
        eventually(lambda: (now := placed("replicas"))["live"] and host not in now["servers"])
        switch = placed("chain")["switches"][0]
        cluster.drain(switch)
        eventually(lambda: (now := placed("chain"))["live"] and switch not in now["switches"])
        cluster.cancel("cache")
        cluster.kill_controller()
        cluster.start_controller()
        cluster.submit(one("late", "coordinator", {"server": {"containers": 3}}))
        cluster.status(wait=30)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as temporary:
        trace(folder)
        offline(folder, Path(temporary))
        journal(folder, Path(temporary) / "state")
    task_data(folder)
    for name in ("hire-plus", "flow-time", "hire", "yarn"):
        recording(folder, name)
