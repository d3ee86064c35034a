"""Without Unix, what needs no live cluster works and the rest says why not. `hire doctor` agrees."""

import json
import os
import subprocess
import sys

import pytest
from live import EXAMPLES, ROOT, hire, hire_json
from made_up import write_result
from typer.testing import CliRunner

from hire.cli.main import app

WITHOUT_UNIX = os.environ | {"PYTHONPATH": str(ROOT / "tests/support/without_unix")}
IN_ONE_PROCESS = """
import json, sys
from hire.cli.main import app
for arguments in json.loads(sys.argv[1]):
    assert not app(arguments, standalone_mode=False), arguments
"""


def python(script, *arguments, **options):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, env=WITHOUT_UNIX, capture_output=True, text=True, timeout=300, **options)


def test_the_offline_commands_need_nothing_of_unix(tmp_path):
    commands = [
        ["policies"],
        ["plan", str(EXAMPLES / "requests/shop.yaml")],
        ["replay", str(ROOT / "tests/release/e00ef3c/recordings/hire.jsonl")],
        ["view", str(ROOT / "tests/release/e00ef3c/recordings/hire.jsonl")],
        ["profile", "--from", "sqlite"],
        ["workload", "generate", "--jobs", "30", "--out", "t.csv"],
        ["workload", "analyze", "t.csv"],
        ["workload", "fit", "t.csv", "--out", "model.yaml"],
        ["sim", "--trace", "t.csv", "--topology", "fat-tree:2", "--duration", "1s", "--out", "run"],
        ["report", str(write_result(tmp_path / "made", {"satisfied_inc_jobs": 50}))],
    ]
    done = python(IN_ONE_PROCESS, json.dumps(commands), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "report/runs.csv").read_text().count("\n") == 2


def test_a_sweep_needs_nothing_of_unix_and_passes_on_a_traces_warning(tmp_path):
    (tmp_path / "t.csv").write_text("job,arrival_s,duration_s,cores,notes\na,0,1,1,x\n")
    (tmp_path / "grid.yaml").write_text("trace: t.csv\ntopology: fat-tree:2\nseeds: [0, 1]")
    done = hire("sweep", "grid.yaml", "--json", cwd=tmp_path, env=WITHOUT_UNIX)
    assert json.loads(done.stdout)["done"] == 2
    assert done.stderr.strip() == f"hire: {tmp_path / 't.csv'}: column 'notes' is ignored"


@pytest.mark.parametrize(
    ("arguments", "needs"),
    [(["up", "--detach"], "Linux or macOS"), (["status"], "Linux or macOS"), (["profile", "true"], "Linux")],
)
def test_a_live_command_refuses_in_one_line(tmp_path, arguments, needs):
    said = hire(*arguments, status=1, cwd=tmp_path, env=WITHOUT_UNIX).stderr
    assert (f"needs {needs};" in said, said.count("\n"), list(tmp_path.iterdir())) == (True, 1, [])


def test_the_python_api_refuses_likewise():
    assert "HireError: hire.connect: a live cluster needs" in python("import hire; hire.connect()").stderr


def test_doctor_without_unix():
    checks = hire_json("doctor", env=WITHOUT_UNIX)["checks"]
    assert [check["name"] for check in checks if check["ok"]] == ["simulator, plan", "hire profile --history"]


def test_doctor_on_macos_promises_no_measuring(monkeypatch):
    import hire.profiler.studies  # noqa: F401 (its libraries choose their code by the real platform)

    monkeypatch.setattr(sys, "platform", "darwin")
    checks = json.loads(CliRunner().invoke(app, ["doctor", "--json"], catch_exceptions=False).stdout)[
        "checks"
    ]
    problems = {check["name"]: check["problem"] for check in checks if "profile" in check["name"]}
    assert problems.pop("hire profile --history") is None
    assert list(problems.values()) == ["measuring a program needs Linux"] * 6
