"""`hire view`, without a browser. test_page.py opens what it writes."""

import json
import re

import pytest
from live import ROOT

import hire
from hire.cli.view import view
from hire.common.errors import InputError

RECORDINGS = ROOT / "tests/release/e00ef3c/recordings"


def run_in(page):
    return json.loads(re.search(r'id="run">(.*?)</script>', page.read_text(encoding="utf-8"))[1])


@pytest.mark.parametrize("policy", ["hire", "hire-plus"])
def test_a_recording_of_the_release_is_replayed_with_reasons(policy, tmp_path):
    saved = tmp_path / "run.jsonl"
    text = (RECORDINGS / f"{policy}.jsonl").read_text()
    saved.write_bytes(("\ufeff" + text.replace("\n", "\r\n\r\n")).encode())
    view(saved, tmp_path / "view.html")
    run = run_in(tmp_path / "view.html")
    assert "shows no traffic" in run["note"] and "differs" not in run["note"]
    placed = {name for line in text.splitlines() for name in json.loads(line).get("placed", ())}
    requests = [each for moment in run["moments"] for each in moment["changes"].get("requests", {}).values()]
    explained = {
        request["name"]
        for request in requests
        if request and all(composite["then"] for composite in request["composites"].values())
    }
    assert explained == placed != set()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("name: shop\n", "line 1 is not a line of a recording"),
        (None, "No such file"),
    ],
)
def test_what_is_no_recording_is_refused(content, message, tmp_path):
    if content is not None:
        (tmp_path / "run.jsonl").write_text(content)
    with pytest.raises(InputError, match=message):
        view(tmp_path / "run.jsonl", tmp_path / "view.html")
    assert not (tmp_path / "view.html").exists()


def test_only_its_own_page_is_replaced(tmp_path):
    for _ in range(2):
        view(RECORDINGS / "yarn.jsonl", tmp_path / "view.html")
    (tmp_path / "thesis.html").write_text("<p>mine")
    with pytest.raises(InputError, match="was not written by `hire view`"):
        view(RECORDINGS / "yarn.jsonl", tmp_path / "thesis.html")
    assert (tmp_path / "thesis.html").read_text() == "<p>mine"


@pytest.fixture(scope="module")
def simulate(tmp_path_factory):
    def run(**flags):
        out = tmp_path_factory.mktemp("run")
        trace = RECORDINGS.parent / "inputs/contended.csv"
        hire.simulate(
            hire.SimConfig(trace=trace, topology="fat-tree:4", policy="k8", duration="2m", **flags), out=out
        )
        return out

    return run


def test_a_simulated_run_shows_the_load_that_the_simulator_sampled(simulate, tmp_path):
    folder = simulate(detail=True, equal_terms=True)
    samples = hire.load_result(folder).read("samples")
    sample = samples.row(len(samples) // 2, named=True)
    view(folder, tmp_path / "view.html", start=f"{sample['time_ms']}ms", duration="0")
    run = run_in(tmp_path / "view.html")
    (moment,) = run["moments"]
    scene, cluster = moment["changes"], run["cluster"]
    stages = sum(switch["used"]["stages"] for switch in scene["switches"].values())
    cores = sum(server["cpu"] for server in scene["servers"].values())
    assert stages and cores
    assert 100 * stages / (48 * len(cluster["switches"])) == pytest.approx(sample["switch_stages"])
    assert 100 * cores / sum(s["cpu"] for s in cluster["servers"].values()) == pytest.approx(
        sample["server_cpu"]
    )
    assert run["stories"].keys() == scene["requests"].keys() != set()
    with pytest.raises(InputError, match="the run lasts from"):
        view(folder, tmp_path / "view.html", start="1h")


def test_a_run_without_detail_says_what_it_cannot_show(simulate, tmp_path):
    view(simulate(), tmp_path / "view.html")
    run = run_in(tmp_path / "view.html")
    assert "no --detail" in run["note"] and not run["has_machines"]
    assert any(event["text"] == "j0 runs" for moment in run["moments"] for event in moment["events"])
    assert not any("switches" in moment["changes"] for moment in run["moments"])
