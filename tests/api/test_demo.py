import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from live import HIRE, SETUPS, SMALL_SWITCH, eventually, hire, hire_json, processes_with
from scapy.utils import rdpcap

from hire.cluster import cluster_on
from hire.demo.context import DemoContext
from hire.demo.scenarios import SCENARIOS
from hire.demo.workloads import WORKLOADS
from hire.layers import Inc
from hire.scheduler.framework.loading import PolicyChoice
from hire.scheduler.requests.compstore import load_compstore
from hire.services.keyvalue.client import KeyValue
from hire.testbed.setups import Setup

LOCAL = ("--switch", "builtin", "--net", "local")
ENDS = [SETUPS[0], SETUPS[3]]


@pytest.fixture
def scratch():
    """An environment whose temporary folder is watched, and which marks every process started in it."""
    with tempfile.TemporaryDirectory() as folder:
        links = sorted(Path("/sys/class/net").glob("*"))
        yield os.environ | {"TMPDIR": folder}
        eventually(lambda: not processes_with(f"TMPDIR={folder}"))
        assert list(Path(folder).iterdir()) == []
        assert sorted(Path("/sys/class/net").glob("*")) == links


def flags(setup):
    return "--switch", setup[0], "--net", setup[1]


@pytest.mark.parametrize("setup", SETUPS)
def test_the_default_scenario_passes_and_leaves_nothing(setup, scratch, tmp_path):
    report = hire_json("demo", *flags(setup), "--pcap", tmp_path, env=scratch)
    assert (report["switch"], report["net"], report["ok"]) == (*setup, True)
    checks = {check["name"]: check for check in report["checks"]}
    assert {
        "the second tenant shares",
        "what does not fit falls back",
        "the last departure frees the context",
    } < set(checks)
    assert {check["service"] for check in checks.values()} >= {"netcache", "netchain", "sharp", "server"}
    assert all(each.keys() >= {"placed", "entries_written", "ms"} for each in report["rounds"])
    written = {
        kind: sum(r["entries_written"] for r in report["rounds"] if r["kind"] == kind)
        for kind in ("round", "departure")
    }
    assert written["round"] == written["departure"] > 0
    assert any(
        packet[Inc].key.startswith(b"item")
        for packet in rdpcap(str(tmp_path / "tor1.pcap"), 50)
        if Inc in packet
    )


@pytest.mark.parametrize("setup", ENDS)
def test_all_nine_services_run_at_once(setup, scratch):
    report = hire_json("demo", "all-services", *flags(setup), env=scratch)
    assert {check["service"] for check in report["checks"] if "spares" in check["name"]} == set(WORKLOADS)


@pytest.mark.parametrize("setup", [SETUPS[1], SETUPS[3]])
def test_the_faults_scenario_loses_nothing(setup, scratch):
    report = hire_json("demo", "faults", *flags(setup), env=scratch)
    assert [check["ok"] for check in report["checks"]] == [True] * 9


@pytest.mark.parametrize("setup", [SETUPS[3]])
def test_the_default_policy_moves_a_cache_up_down_and_up_with_pauses_under_a_second(setup, scratch):
    report = hire_json("demo", "elastic", *flags(setup), env=scratch)
    assert max(move["client_pause_ms"] for move in report["moves"]) < 1000
    assert [move["to"]["implementation"] for move in report["moves"]] == ["netcache", "server", "netcache"]
    assert [check["ok"] for check in report["checks"]] == [True] * 9


def test_one_service_is_compared_with_its_server_flavor_in_words(scratch):
    lines = hire("demo", "DAIET", *LOCAL, "--topology", "single", env=scratch).stdout.splitlines()
    assert lines[0] == "switch builtin, net local (as asked)"
    assert any("20 pairs reached a server, against 80 on servers alone" in line for line in lines)


def test_the_default_scenario_expects_only_the_services_that_fit(scratch):
    report = hire_json("demo", *LOCAL, "--topology", SMALL_SWITCH, env=scratch)
    assert report["ok"]
    services = {check["service"] for check in report["checks"]}
    assert "netcache" in services
    assert "netchain" not in services


@pytest.mark.parametrize(("cores", "status"), [(1, 0), (500, 1)])
def test_a_trace_passes_only_if_a_job_was_placed(cores, status, scratch, tmp_path):
    trace = tmp_path / "jobs.csv"
    # A job's first group gets an INC flavor, which needs no large server. So the second group decides.
    rows = ["job,arrival_s,duration_s,cores", "a,0,60,1", f"a,1,60,{cores}", "b,2,60,1", "b,3,60,500"]
    trace.write_text("\n".join(rows))
    flags = ("--trace", trace, "--topology", "single", "--json")
    report = json.loads(hire("demo", *flags, *LOCAL, status=status, env=scratch).stdout)
    assert sum(not check["ok"] for check in report["checks"]) == status


def test_a_traces_first_jobs_are_played(shared, scratch):
    report = hire_json(
        "demo", "--trace", shared / "data/alibaba/checkpoint.csv", "--jobs", 4, *LOCAL, env=scratch
    )
    assert sum(len(each["requests"]) for each in report["rounds"] if each["kind"] == "round") == 4
    assert len({check["service"] for check in report["checks"]} & set(WORKLOADS)) >= 4


def test_a_wrong_answer_fails_the_demo(monkeypatch):
    monkeypatch.setattr(KeyValue, "get", lambda self, key: b"stale")
    topology = load_compstore().topology("single")
    with cluster_on(topology, Setup("builtin", "local"), PolicyChoice()) as cluster:
        stage = DemoContext(cluster, topology, 0, lambda _: None)
        stage.play(SCENARIOS["netcache"])
    assert "0 of 280 answers right" in next(check["detail"] for check in stage.checks if not check["ok"])


def test_a_failed_check_is_exit_status_1(scratch):
    done = hire("demo", "faults", *LOCAL, "--topology", "single", "--json", status=1, env=scratch)
    assert json.loads(done.stdout)["ok"] is False


@pytest.mark.parametrize("setup", [SETUPS[0], SETUPS[1], SETUPS[3]])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_an_interrupted_demo_leaves_no_process_link_or_socket(setup, ending, scratch):
    command = [*HIRE, "demo", *flags(setup), "--topology", "triangle"]
    with subprocess.Popen(
        command, env=scratch, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as demo:
        assert any("placed shop" in line for line in demo.stdout)
        demo.send_signal(ending)
        assert "Traceback" not in demo.communicate()[1]
        assert demo.returncode in (130, -signal.SIGKILL)
