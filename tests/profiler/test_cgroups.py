"""v2 against a directory tree that keeps the kernel's rules, and whatever this machine has for real."""

import errno
import os
import shutil
import sys
from pathlib import Path

import pytest

from hire.common.cgroups import controls, make_room
from hire.profiler.running import Command, RunEnvironment, run

US = str(os.getpid())


class FakeHierarchy:
    """A delegated v2 group, `home`, under `root`."""

    def __init__(self, root, monkeypatch, controllers="cpu io memory", processes=US):
        self.home = root / "sys/fs/my cgroup/app.scope"
        for name, text in {
            "proc/self/cgroup": "0::/user.slice/app.scope\n",
            "proc/self/mountinfo": "30 20 0:26 /user.slice /sys/fs/my\\040cgroup rw - cgroup2 none rw\n",
            "sys/block/sda/dev": "8:0\n",
            "sys/block/sda/device": "",
            "sys/block/loop0/dev": "7:0\n",
            self.home / "cgroup.type": "domain",
            self.home / "cgroup.controllers": controllers,
            self.home / "cgroup.subtree_control": "",
            self.home / "cgroup.procs": processes,
        }.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        self.lacks = ()
        self.store = Path.write_text
        monkeypatch.setattr(Path, "write_text", lambda file, text: self.write(file, text))
        monkeypatch.setattr(Path, "rmdir", lambda folder: self.remove(folder))

    def words(self, name):
        return (self.home / name).read_text().split() if (self.home / name).exists() else []

    def write(self, file, text):
        handed_down = set(self.words("cgroup.subtree_control"))
        if file.name == "cgroup.subtree_control":
            if text[0] == "+" and self.words("cgroup.procs"):
                raise OSError(errno.EBUSY, "busy")
            text = " ".join(handed_down ^ {text[1:]})
        elif file.name == "cgroup.procs":
            if file.parent == self.home and handed_down:
                raise OSError(errno.EBUSY, "busy")
            for other in self.home.rglob("cgroup.procs"):
                self.store(other, "")
        elif file.name.split(".")[0] not in handed_down or file.name in self.lacks:
            raise OSError(errno.EACCES, "no such controller")
        self.store(file, text)

    def remove(self, folder):
        if self.words(folder / "cgroup.procs"):
            raise OSError(errno.EBUSY, "busy")
        shutil.rmtree(folder)

    def state(self):
        children = [child for child in self.home.iterdir() if child.is_dir()]
        return children, self.words("cgroup.procs"), self.words("cgroup.subtree_control")


def test_v2_steps_aside_limits_a_child_and_undoes_it_all_even_on_ctrl_c(tmp_path, monkeypatch):
    tree = FakeHierarchy(tmp_path, monkeypatch)
    limits = {"cpu": 0.5, "memory": 2e8, "disk": 1e7, "network": 1e6}
    with pytest.raises(KeyboardInterrupt), controls(tmp_path) as ours, ours.group(limits) as group:
        (folder,) = set(group.folders.values())
        assert (ours.missing, folder.parent) == ({}, tree.home)
        assert {file.name: file.read_text() for file in folder.iterdir()} == {
            "cpu.max": "10000 20000",
            "memory.max": "200000000",
            "memory.swap.max": "0",
            "io.max": "8:0 rbps=10000000 wbps=10000000",
        }
        assert (group.peak_memory(), group.ran_out_of_memory()) == (None, False)
        (folder / "memory.peak").write_text("123\n")
        (folder / "memory.events").write_text("max 9\noom 1\noom_kill 1\n")
        assert (group.peak_memory(), group.ran_out_of_memory()) == (123, True)
        raise KeyboardInterrupt
    assert tree.state() == ([], [US], [])


def test_v2_names_a_controller_that_is_not_delegated_and_keeps_the_others(tmp_path, monkeypatch):
    FakeHierarchy(tmp_path, monkeypatch, controllers="cpu memory pids")
    with controls(tmp_path) as ours:
        assert (list(ours.homes), list(ours.missing)) == (["cpu", "memory"], ["disk"])
        assert "io controller is not delegated" in ours.missing["disk"].what


@pytest.mark.parametrize(("swaps", "missing"), [("", []), ("/swapfile file 1024 0 -2", ["memory"])])
def test_v2_with_no_swap_limit_measures_memory_only_if_there_is_no_swap(
    tmp_path, monkeypatch, swaps, missing
):
    tree = FakeHierarchy(tmp_path, monkeypatch)
    tree.lacks = ("memory.swap.max",)
    tree.store(tmp_path / "proc/swaps", f"Filename Type Size Used Priority\n{swaps}")
    with controls(tmp_path) as ours:
        assert list(ours.missing) == missing


def test_v1_limits_memory_and_swap_together(tmp_path, monkeypatch):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("4:memory:/\n")
    (tmp_path / "proc/self/mountinfo").write_text("30 20 0:26 / /memory rw - cgroup none rw,memory\n")
    (tmp_path / "memory").mkdir()
    (tmp_path / "memory/cgroup.procs").touch()
    monkeypatch.setattr(Path, "rmdir", lambda folder: shutil.rmtree(folder))
    with controls(tmp_path) as ours, ours.group({"memory": 2e8}) as group:
        assert {file.name: file.read_text() for file in group.folders["memory"].iterdir()} == {
            "memory.limit_in_bytes": "200000000",
            "memory.memsw.limit_in_bytes": "200000000",
            "memory.swappiness": "0",
        }


def test_v2_moves_no_other_process(tmp_path, monkeypatch):
    tree = FakeHierarchy(tmp_path, monkeypatch, processes=f"1\n{US}\n")
    make_room(tmp_path)
    with controls(tmp_path) as ours:
        assert ["Delegate=yes" in lack.fix for lack in ours.missing.values()] == [True] * 3
        assert tree.state() == ([], ["1", US], [])


def test_v2_lets_a_process_make_groups_if_its_launcher_has_made_room(tmp_path, monkeypatch):
    tree = FakeHierarchy(tmp_path, monkeypatch)
    make_room(tmp_path)
    (leaf,), *rest = tree.state()
    assert (rest, tree.words(leaf / "cgroup.procs")) == ([[], []], [US])
    tree.store(tmp_path / "proc/self/cgroup", f"0::/user.slice/app.scope/{leaf.name}\n")
    tree.store(leaf / "cgroup.procs", f"1\n{US}\n")
    with controls(tmp_path) as ours, ours.group({"cpu": 1}) as group:
        assert (ours.missing, group.folders["cpu"].parent) == ({}, tree.home)
    assert tree.state() == ([leaf], [], [])


def test_a_machine_with_no_control_groups_lacks_all_three(tmp_path):
    with controls(tmp_path) as ours:
        assert list(ours.missing) == ["cpu", "memory", "disk"]


@pytest.mark.cgroups
def test_the_real_kernel_kills_at_the_limit_and_the_groups_go():
    hog = Command((sys.executable, "-S", "-c", "b'x' * 40_000_000"))
    with controls() as ours:
        for limit, killed in ((2e7, True), (2e8, False)):
            with ours.group({"memory": limit, "cpu": 1}) as group:
                done = run(hog, RunEnvironment(groups=list(group.folders.values())))
                assert (done.status != 0, group.ran_out_of_memory()) == (killed, killed)
            assert not any(folder.exists() for folder in group.folders.values())
