"""Commands that start no network."""

import os
import subprocess
import sys

import pytest
from live import EXAMPLES, RACK_SERVICES, SMALL_SWITCH, hire, hire_json

import hire as package

SHOP = EXAMPLES / "requests/shop.yaml"


def test_plan_prints_the_promised_keys():
    report = hire_json("plan", RACK_SERVICES, "--topology", SMALL_SWITCH)
    (shop,) = report["requests"]
    assert (shop["name"], shop["state"], shop["reason"]) == ("shop", "placed", None)
    assert {
        name: (c["implementation"], c["switches"], len(c["servers"]))
        for name, c in shop["composites"].items()
    } == {
        "web": ("server", [], 4),
        "cache": ("netcache", ["s1"], 1),
        "locks": ("server", [], 6),
    }
    switch = report["switches"]["s1"]
    assert (switch["tier"], switch["services"]) == ("tor", ["netcache"])
    assert switch["used"] == {"stages": 8, "sram_bytes": 6_000_000, "recirculation": 0}


def test_plan_explains_itself_to_a_person():
    text = hire("plan", SHOP, "--topology", "single", "--explain").stdout
    assert "shop/locks fell back to servers. Back then, even on an empty cluster, netchain" in text
    assert "locks: servers on h" in text and "s1 is 1 hop from its servers and 1 hop from web." in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plan", "bad.yaml"], "bad.yaml:12: composites.cache.implementations.netcach: unknown service"),
        (["plan", "absent.yaml"], "absent.yaml: No such file"),
        (["plan", SHOP, "--topology", "fat-tree:5"], "even k"),
        (["plan", SHOP, "--policy", "hier"], "did you mean 'hire'"),
        (["demo", "--topology", "apart.yaml"], "disconnected"),
        (["demo", "netcach"], "did you mean 'netcache'"),
        (["demo", "--switch", "bmv3"], "did you mean 'bmv2'"),
        (["demo", "--trace", "bad.yaml"], "bad.yaml"),
        (["up", "--topology", "fat-tree:26"], "at most 2,048 machines"),
        (["up", "--attach", "apart.yaml"], "apart.yaml"),
        (["up", "--program", "."], "hire build"),
        (["up", "--record", "."], "not a file"),
        (["plan", SHOP, "--switches", "random"], "did you mean 'random2'"),
        (["replay", "bad.yaml"], "line 1 is not a line of a recording"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_bad_input_gets_one_message_and_changes_nothing(tmp_path, arguments, message):
    (tmp_path / "bad.yaml").write_text(SHOP.read_text().replace("netcache", "netcach"))
    (tmp_path / "apart.yaml").write_text("switches: {a: , b: }\nservers: [h]\nlinks: [[h, a]]")
    done = hire(*arguments, status=2, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert (done.stdout, done.stderr.count("\n"), message in done.stderr) == ("", 1, True), done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["apart.yaml", "bad.yaml"]


def test_what_is_missing_is_named_with_its_fix_and_never_replaced(tmp_path):
    bare = os.environ | {"PATH": str(tmp_path)}
    report = hire_json("doctor", env=bare)
    assert (report["switch"], report["net"]) == ("builtin", "local")
    checks = {check["name"]: (check["ok"], bool(check["fix"])) for check in report["checks"]}
    assert list(checks.values())[:4] == [(True, False)] + [(False, True)] * 3
    assert checks["hire profile, network limits"] == checks["hire profile --pressure"] == (False, True)
    assert "install BMv2" in hire("demo", "--switch", "bmv2", status=1, env=bare).stderr
    assert "install p4c" in hire("build", "--out", tmp_path / "out", status=1, env=bare).stderr
    assert "hire up" in hire("status", status=1, cwd=tmp_path).stderr


def test_sim_says_when_the_built_in_workload_swamps_the_cluster():
    run = ["sim", "--topology", "fat-tree:4", "--duration", "1s", "--json", "--load"]
    assert "this cluster has 1,536; --load 0.00085 " in hire(*run, "0.01").stderr
    assert hire(*run, "0.00085").stderr == ""


def test_plan_and_sim_load_no_grpc_mininet_or_scipy():
    script = (
        "import sys, hire, hire.cli.main; hire.plan; hire.simulate;"
        "print(sorted({'grpc', 'finsy', 'mininet', 'scapy', 'aiohttp', 'scipy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_every_public_name_loads_and_is_documented():
    manual = (EXAMPLES.parent / "docs/python.md").read_text()
    for name in package.__all__:
        assert getattr(package, name).__name__ == name
        assert f"`{name}" in manual
