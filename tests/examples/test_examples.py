"""Each example, run as its own first lines say."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from live import EXAMPLES, SWITCHES, hire_json
from live import hire as run_hire
from own_service import COMPILED, EXAMPLE
from plugin import unpacked_wheel

import hire
from hire.testbed.setups import PRIVATE_NAMESPACES


def output_of(*command, **options):
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=300, **options
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_plan():
    flavors = [line.split()[1] for line in output_of(sys.executable, EXAMPLES / "plan.py").splitlines()]
    assert flavors == ["netchain"] * 3 + ["server"]


@pytest.mark.parametrize("switch", SWITCHES)
def test_integration_tests_in_a_project_of_their_own(switch, tmp_path):
    project = shutil.copytree(EXAMPLES / "testing", tmp_path / "project")
    assert "2 passed" in output_of(sys.executable, "-m", "pytest", "--hire-switch", switch, cwd=project)


def test_the_manual_leads_from_a_p4_file_to_a_passing_test_with_no_compiler(tmp_path):
    page = (EXAMPLES.parent / "docs/testing.md").read_text()
    for language, name in (("yaml", "network.yaml"), ("text", "routes.txt"), ("python", "test_router.py")):
        (tmp_path / name).write_text(page.split(f"```{language}\n")[1].split("```")[0])
    for file in (EXAMPLES / "network").glob("router.*"):
        shutil.copy(file, tmp_path)
    shutil.copytree(EXAMPLES / "network", tmp_path / "finished")
    pytest_ = [sys.executable, "-m", "pytest", "--import-mode=importlib"]
    assert "3 passed" in output_of(*pytest_, cwd=tmp_path, env=os.environ | {"PATH": ""})


@pytest.mark.mininet
@pytest.mark.parametrize("switch", SWITCHES)
def test_a_mininet_script(switch):
    printed = output_of(*PRIVATE_NAMESPACES, sys.executable, EXAMPLES / "mininet/network.py", switch)
    assert "ping loss: 0.0\nnetcache answered value\n" in printed


@pytest.mark.mininet
def test_mn_custom(tmp_path):
    """mn cleans up by name when it fails, so it gets processes, /tmp and /run of its own."""
    mn = [sys.executable, Path(sys.executable).with_name("mn"), "--custom", EXAMPLES / "mininet/custom.py"]
    mn += ["--switch", "builtin", "--controller", "hire", "--topo", "tree,2,2", "--test", "pingall"]
    # An overlay, since this checkout may itself be under /tmp.
    private = (
        "mount -t tmpfs tmpfs /run && mkdir /run/up /run/work"
        ' && mount -t overlay overlay -o lowerdir=/tmp,upperdir=/run/up,workdir=/run/work /tmp && exec "$@"'
    )
    assert "0% dropped (12/12 received)" in output_of(*PRIVATE_NAMESPACES, "sh", "-c", private, "sh", *mn)


class TestOwnService:
    @pytest.fixture
    def installed(self, tmp_path, monkeypatch):
        site = unpacked_wheel(EXAMPLE, tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(site))
        monkeypatch.syspath_prepend(site)
        yield
        sys.modules.pop("tickets", None)

    def cluster(self, switch="builtin", **options):
        return hire.live_cluster(
            "single", switch=switch, net="local", compstore=EXAMPLE / "compstore.yaml", **options
        )

    @pytest.mark.parametrize("switch", SWITCHES)
    def test_it_runs_on_the_switch_beside_ours(self, installed, switch):
        with self.cluster(switch, program=COMPILED) as cluster:
            cluster.submit(EXAMPLE / "queue.yaml")
            cluster.submit(EXAMPLES / "requests/shop.yaml")
            with cluster.open("queue/numbers") as numbers, cluster.open("shop/cache") as cache:
                assert (numbers.implementation, cache.implementation, cache.add("n")) == (
                    "tickets",
                    "netcache",
                    1,
                )
                assert [numbers.take(), numbers.take(5), numbers.take()] == [10, 10, 20]

    def test_until_it_is_built_it_runs_on_servers_and_says_why(self, installed):
        with self.cluster() as cluster:
            assert "hire build" in cluster.submit(EXAMPLE / "queue.yaml")["composites"]["numbers"]["reason"]
            with cluster.open("queue/numbers") as numbers:
                assert (numbers.implementation, numbers.take(), numbers.take()) == ("server", 1, 2)

    @pytest.mark.p4c
    def test_one_command_builds_it(self, installed, tmp_path):
        assert hire_json("build", "--out", tmp_path / "program")["services"] == ["tickets"]
        assert (tmp_path / "program/hire.json").read_text() == (COMPILED / "hire.json").read_text()

    @pytest.mark.p4c
    def test_a_mistake_in_its_p4_is_shown_in_its_own_file(self, installed, tmp_path):
        source = Path(os.environ["PYTHONPATH"]) / "tickets/tickets.p4"
        source.write_text(source.read_text().replace("ANSWER;", "ANSWER"))
        assert str(source) in run_hire("build", "--out", tmp_path / "program", status=1).stderr
        assert not (tmp_path / "program").exists()
