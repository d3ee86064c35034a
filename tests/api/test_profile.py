import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from live import HIRE, eventually, hire, processes_with
from typer.testing import CliRunner

from hire.cli.main import app
from hire.common.cgroups import controls
from hire.common.errors import HireError, InputError, MissingRequirement
from hire.profiler import fitting, network, studies
from hire.scheduler.profiles.profile import load_profile


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def profile(*arguments):
    return CliRunner().invoke(app, ["profile", *arguments], catch_exceptions=False).stdout


def write_history():
    rows = [f"{n / 40},{1 + n / 20}" for n in (7 * at % 40 for at in range(40))]
    Path("h.csv").write_text("\n".join(["cache,slowdown", *rows]))


@pytest.mark.cgroups
def test_limits_are_run_saved_and_predicted_and_history_is_added(monkeypatch):
    monkeypatch.setattr(network, "missing_for_namespace", lambda _: MissingRequirement("no tc", "get it"))
    monkeypatch.setattr(studies, "GLANCE_S", 0.01)
    hog = [sys.executable, "-S", "-c", "b'x' * 30_000_000; print('rate 5')"]
    flags = "--grid memory=15MB,90MB --grid network --repeats 1 --throughput rate --out hog.yaml --json --"
    report = json.loads(profile(*flags.split(), *hog))
    assert report["not_applied"] == {"network": {"problem": "no tc", "fix": "get it"}}
    assert [(run["outcome"], run["performance"]) for run in report["surface"]["runs"] if run["limits"]] == [
        ("killed", 0),
        ("done", 1),
    ]
    write_history()
    flags = "--from hog.yaml --history h.csv --latency-critical --out hog.json --plot hog.svg"
    text = profile(*flags.split(), "--predict", "memory=10MB", "--predict", "memory=1GB")
    assert "memory 10MB: 0.00, below the limits tried\nPredicted performance with memory 1GB: 1.00" in text
    both = load_profile("hog.json")
    assert (both.name, both.latency_critical, both.surface) == ("hog", True, load_profile("hog.yaml").surface)
    assert both.slowdown([[0, 0.5, 0, 0, 0]]) == pytest.approx([2], abs=0.02)
    assert all(label in Path("hog.svg").read_text() for label in ("Did not finish", "Measured slowdown"))


@pytest.mark.cgroups
def test_no_group_and_no_daemon_outlives_even_a_killed_profiler(tmp_path):
    with controls() as ours:
        homes = [home.folder for home in ours.homes.values()]
    # The warm-up ends at once. The first run in a control group starts a daemon and waits.
    line = "[ -e warm ] || exec touch warm; (setsid sleep 100 &); touch running; sleep 100"
    arguments = [*HIRE, "profile", "--grid", "cpu", "--", "sh", "-c", line]
    with subprocess.Popen(arguments, env=os.environ | {"MARK": str(tmp_path)}) as profiler:

        def groups():
            return [group for home in homes for group in home.glob(f"hire-{profiler.pid}-*")]

        eventually(Path("running").exists)
        assert groups()
        profiler.kill()
    eventually(lambda: not groups() and not processes_with(f"MARK={tmp_path}"), seconds=20)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give a command"),
        ("-- no-such-program", "no such command"),
        ("--history h.csv -- true", "not both"),
        ("--history h.csv --out ./h.csv", "would be lost"),
        ("--from redis --pressure", "needs a command"),
        ("--from redis --predict cpu=1", "not measured under limits on cpu"),
        ("--grid cpu --predict disk=1MB -- true", "not measured under limits on disk"),
        ("--plot a.txt -- true", "should end in"),
        ("--out . -- true", "not a file that can be written"),
        ("--name a/b -- true", "is not a name"),
        ("--timeout 0 -- true", "more than 0"),
        ("--latency ( -- true", "not a regular expression"),
    ],
)
def test_bad_input_is_refused_before_any_run(arguments, message):
    with pytest.raises(InputError, match=message):
        profile(*arguments.split())


def test_only_fitting_needs_scikit_learn(monkeypatch):
    monkeypatch.setattr(fitting, "find_spec", lambda _: None)
    write_history()
    with pytest.raises(HireError, match=r"pip install '.\[profile\]'"):
        profile("--history", "h.csv")
    shown = hire("profile", "--from", "Redis", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "redis (latency-critical)" in shown.stdout
    assert [name for name in ("numpy", "sklearn", "scipy", "grpc") if f" {name}\n" in shown.stderr] == [
        "numpy"
    ]


def test_saving_over_a_profile_does_not_lose_its_other_section():
    write_history()
    Path("p.yaml").write_text("name: p\nsurface: {uses: {cpu: 1}}\n")
    with pytest.raises(InputError, match=r"the surface in p\.yaml would be lost; add --from p\.yaml"):
        profile("--history", "h.csv", "--out", "p.yaml")
    assert load_profile("p.yaml").surface
