"""Real commands on a real testbed."""

import http.client
import json
import os
import socket
import sys
import uuid
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from live import eventually, hire, job, processes_with

from hire import live_cluster
from hire.controlplane.lifecycle.runtime import LARGEST_SEGMENT_BYTES

NOBODY = 65534
WORKER = """
import hire
with hire.open_composite("sums") as sums:
    print(sums.rank, *sums.allreduce([sums.rank + 1]))
"""
VISITOR = """
import os, socket, time
name, port = os.environ["HIRE_HOSTS"].split(",")[0], int(os.environ["MASTER_PORT"])
assert socket.gethostbyname(name) == os.environ["MASTER_ADDR"]
assert socket.if_nametoindex(os.environ["GLOO_SOCKET_IFNAME"]) > 1
if os.environ["RANK"] == "0":
    print("visited by", socket.create_server(("", port)).accept()[1][0])
else:
    while socket.socket().connect_ex((name, port)):
        time.sleep(0.05)
    print("I am", socket.gethostname(), socket.gethostbyname(socket.gethostname()))
"""


@pytest.fixture(scope="module")
def cluster():
    with live_cluster("single", switch="builtin", net="local") as cluster:
        yield cluster


def lines(cluster, name):
    return sorted(line for entry in cluster.logs(name, follow=True) for line in entry["text"].splitlines())


def marked():
    """Variables for `env`, and a function that finds the processes that have them."""
    mark = uuid.uuid4().hex
    return {"MARK": mark}, lambda: processes_with(f"MARK={mark}")


def test_a_container_has_its_variables_its_folder_and_no_shell(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = (
        'printf "%s" "$HIRE_REQUEST $HIRE_RANK/$HIRE_WORLD_SIZE $LOCAL_RANK $HIRE_PEERS $A $(pwd -P) $1" >&2'
    )
    cluster.submit(job("env", ["sh", "-c", script, "sh", "$A;*"], containers=2, hosts="h2", env={"A": 7}))
    assert lines(cluster, "env/x") == [f"env {i}/2 {i} 127.0.0.1,127.0.0.1 7 {tmp_path} $A;*" for i in (0, 1)]
    assert cluster.wait("env")["state"] == "succeeded"


def test_workers_of_two_composites_find_their_seats(cluster):
    workers = job("sum", [sys.executable, "-c", WORKER])["composites"]["x"]
    composites = {"x": workers, "y": workers, "sums": {"template": "aggregator"}}
    cluster.submit({"name": "sum", "composites": composites, "connections": [["x", "sums"], ["y", "sums"]]})
    assert (lines(cluster, "sum/x"), lines(cluster, "sum/y")) == (["0 3"], ["1 3"])


def test_a_command_that_does_not_exist_fails_at_once_whatever_its_restart(cluster):
    status = cluster.submit(job("typo", ["no-such-program"], restart="always"))
    assert status["reason"] == "x[0] could not run no-such-program: no such program on the PATH"
    assert (status["state"], status["composites"]["x"]["containers"][0]["exit_status"]) == ("failed", 127)


def test_endless_output_is_bounded_and_a_cancel_ends_even_a_daemon(cluster):
    env, processes = marked()
    cluster.submit(job("flood", ["sh", "-c", "(setsid sleep 600 &); yes"], env=env))
    eventually(lambda: any(entry["dropped_bytes"] for entry in cluster.logs("flood")))
    assert "sleep" in [psutil.Process(pid).name() for pid in processes()]
    assert sum(len(entry["text"]) for entry in cluster.logs("flood")) <= 2 * LARGEST_SEGMENT_BYTES
    cluster.cancel("flood")
    assert (processes(), (cluster.state.logs / "flood").exists()) == ([], False)


def test_it_outlives_the_controller_and_dies_with_its_host(cluster):
    env, processes = marked()
    request = job("long", ["sh", "-c", "echo $HIRE_HOST $HIRE_RESTARTS; exec sleep 600"], env=env)
    (first,) = cluster.submit(request)["composites"]["x"]["servers"]
    before = eventually(processes)
    cluster.kill_controller()
    cluster.start_controller()
    assert (cluster.request("long", wait=30)["live"], processes()) == (True, before)
    cluster.testbed.set_host(first, up=False)
    output = eventually(lambda: len(found := [entry["text"] for entry in cluster.logs("long")]) > 1 and found)
    (second,) = cluster.request("long")["composites"]["x"]["servers"]
    assert output == [f"{first} 0\n", f"{second} 1\n"]
    assert second != first
    assert before[0] not in processes()
    cluster.cancel("long")
    cluster.testbed.set_host(first, up=True)


@pytest.mark.cgroups
def test_memory_is_enforced(cluster):
    cluster.submit(job("hog", [sys.executable, "-S", "-c", "b'x' * 60_000_000"], mem="30MB"))
    ended = cluster.wait("hog")
    assert (ended["reason"], ended["composites"]["x"]["unenforced"]) == (
        "x[0] ran out of its 30MB of memory",
        {},
    )


def test_tcp_takes_no_command_and_the_pages_token_reads_no_log(cluster):
    endpoint = cluster.state.read_endpoint()

    def code(token, method, path, body=None):
        with closing(http.client.HTTPConnection(endpoint["url"].removeprefix("http://"))) as connection:
            connection.request(method, path, json.dumps(body), {"Authorization": f"Bearer {endpoint[token]}"})
            return connection.getresponse().status

    assert code("token", "POST", "/v1/requests", job("tcp", ["true"])) == 403
    assert code("token", "POST", "/v1/requests?check", job("tcp", None)) == 200
    cluster.submit(job("tcp", ["true"]))
    assert [code(token, "GET", "/v1/requests/tcp/logs") for token in ("token", "read_token")] == [200, 403]


def write(path, request):
    path.write_text(json.dumps(request))
    return path.name


def test_run_prints_the_output_fails_with_one_request_and_leaves_nothing(tmp_path):
    """As root, it also plays sudo."""
    env, processes = marked()
    sudo = {} if os.geteuid() else {"SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)}
    good = write(tmp_path / "good.json", job("good", ["sh", "-c", "id -u; sleep 600 &"]) | {"folder": "/"})
    bad = write(tmp_path / "bad.json", job("bad", ["sh", "-c", "exit 3"]) | {"folder": "/"})
    flags = ["--topology=single", "--switch=builtin", "--net=local", "--state=state"]
    done = hire("run", good, bad, *flags, status=1, cwd=tmp_path, env=os.environ | env | sudo)
    assert done.stdout == f"good/x[0] | {os.geteuid() or NOBODY}\n"
    assert {"good succeeded", "bad failed: x[0] ended with status 3"} <= set(done.stderr.splitlines())
    assert (processes(), sorted(file.name for file in tmp_path.iterdir())) == ([], [bad, good])


@pytest.mark.mininet
def test_under_mininet_ranks_meet_by_name_over_the_links(tmp_path):
    request = job("meet", ["python", "-c", VISITOR], containers=2, spread="server", hosts=["h1", "h3"])
    names = Path("/etc/hosts").read_text(), socket.gethostname()
    flags = ["--topology=single", "--switch=builtin", "--net=mininet"]
    done = hire("run", write(tmp_path / "meet.json", request), *flags, cwd=tmp_path)
    assert sorted(done.stdout.splitlines()) == ["x[0] | visited by 10.0.0.3", "x[1] | I am h3 10.0.0.3"]
    assert (Path("/etc/hosts").read_text(), socket.gethostname()) == names
