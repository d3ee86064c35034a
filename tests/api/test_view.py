"""`hire view`, without a browser. test_page.py opens what it writes."""

import json
import re

import pytest
from live import ROOT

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
