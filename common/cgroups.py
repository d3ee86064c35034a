"""Control groups, v2 and v1, that limit CPU, memory and disk. Only children of our own group are made."""

import os
import re
import secrets
import signal
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from hire.common.errors import HireError, MissingRequirement
from hire.common.limits import LEAST, Limited, Limits, show

PERIOD_US = 20_000
"""Shorter than the usual 100 ms, so that a short run is not rounded to whole periods."""
V1: Mapping[Limited, str] = {"cpu": "cpu", "memory": "memory", "disk": "blkio"}
V2: Mapping[Limited, str] = {"cpu": "cpu", "memory": "memory", "disk": "io"}
OF_CONTAINERS: tuple[Limited, ...] = ("cpu", "memory")
REMOVAL_TRIES = 200
PREFIX = "hire-"
LEAF = "hire.leaf"


class ParentGroup(NamedTuple):
    """Our own control group, in the hierarchy that has a controller. Each run gets a child of it."""

    folder: Path
    v2: bool


def _own_groups(root: Path) -> dict[str, Path]:
    """This process's control groups, by v1 controller. The v2 hierarchy has the empty name."""
    paths: dict[str, Path] = {}
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), Path(path))
    folders = {}
    for line in (root / "proc/self/mountinfo").read_text().splitlines():
        fields = [re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), field) for field in line.split(" ")]
        top, mount, kind = fields[3], fields[4], fields[-3]
        for name in {"cgroup2": [""], "cgroup": fields[-1].split(",")}.get(kind, []):
            if name in paths and paths[name].is_relative_to(top) and ".." not in paths[name].parts:
                folders[name] = root / mount.lstrip("/") / paths[name].relative_to(top)
    return {name: folder.parent if folder.name == LEAF else folder for name, folder in folders.items()}


def _words(file: Path) -> list[str]:
    return file.read_text().split() if file.exists() else []


def _delegation_fix() -> str:
    user = " --user" if os.geteuid() else ""
    return f"systemd-run{user} --scope -p Delegate=yes hire ..."


def make_room(root: Path = Path("/")) -> None:
    """Call it before starting processes of which one will make groups: v2 refuses that to a shared group.

    If this process is alone in its group, it moves to the child LEAF, where its own children then start. That
    lasts until the group itself is removed.
    """
    with suppress(OSError, KeyError):
        home, us = _own_groups(root)[""], str(os.getpid())
        can_limit = set(OF_CONTAINERS).intersection(_words(home / "cgroup.controllers"))
        if can_limit and _words(home / "cgroup.procs") == [us]:
            (home / LEAF).mkdir(exist_ok=True)
            (home / LEAF / "cgroup.procs").write_text(us)


def remove(folder: Path) -> None:
    """Removes a group of ours and any inside it. What is left there is killed, and takes a moment to go."""
    if not folder.name.startswith(PREFIX):
        raise HireError(f"{folder} is no control group of ours")
    for _ in range(REMOVAL_TRIES):
        with suppress(OSError):
            for inner, _, _ in os.walk(folder, topdown=False):
                # A process of another namespace is listed as 0.
                for pid in set(map(int, _words(Path(inner, "cgroup.procs")))) - {0, os.getpid()}:
                    os.kill(pid, signal.SIGKILL)
                Path(inner).rmdir()
        if not folder.exists():
            return
        time.sleep(0.01)
    raise HireError(f"the control group {folder} could not be removed")


@contextmanager
def _child(parent: Path) -> Iterator[Path]:
    folder = parent / f"{PREFIX}{os.getpid()}-{secrets.token_hex(4)}"
    try:
        folder.mkdir()
        yield folder
    finally:
        remove(folder)


def _v1_quota(group: Path, cores: float) -> int:
    """The CPU quota in µs a period. v1 refuses a child more than an ancestor has."""
    for above in group.parents:
        if (quota := _words(above / "cpu.cfs_quota_us")) and quota != ["-1"]:
            cores = min(cores, int(quota[0]) / int(_words(above / "cpu.cfs_period_us")[0]))
    return int(cores * PERIOD_US)


class ControlGroup(NamedTuple):
    """The control group of one run: a folder in each hierarchy."""

    folders: Mapping[Limited, Path]

    def _memory_words(self, *files: str) -> list[str]:
        folder = self.folders.get("memory")
        return [word for file in files for word in _words(folder / file)] if folder else []

    def peak_memory(self) -> int | None:
        """Bytes, with the page cache that the run filled. v2 reports it from Linux 5.19 on."""
        words = self._memory_words("memory.peak", "memory.max_usage_in_bytes")
        return int(words[0]) if words else None

    def ran_out_of_memory(self) -> bool:
        words = self._memory_words("memory.events", "memory.oom_control")
        return "oom_kill" in words and words[words.index("oom_kill") + 1] != "0"


class CgroupControls:
    """Makes control groups with limits. `homes` has the resources that can be limited, `missing` the rest."""

    def __init__(self, root: Path, undo: ExitStack, resources: Iterable[Limited]) -> None:
        self.homes: dict[Limited, ParentGroup] = {}
        self.missing: dict[Limited, MissingRequirement] = {}
        self._undo = undo
        self._disks = sorted(
            (disk / "dev").read_text().strip()
            for disk in root.glob("sys/block/*")
            if (disk / "device").exists() and (disk / "dev").exists() and _words(disk / "hidden") != ["1"]
        )
        self._swaps = any(word.startswith("/") for word in _words(root / "proc/swaps"))
        own = _own_groups(root) if (root / "proc/self/cgroup").exists() else {}
        for resource in resources:
            if lack := self._adopt(resource, own):
                self.missing[resource] = lack
                self.homes.pop(resource, None)

    def _adopt(self, resource: Limited, own: Mapping[str, Path]) -> MissingRequirement | None:
        """Finds the resource's controller, and tries a limit with it."""
        if V1[resource] in own:
            home = ParentGroup(own[V1[resource]], v2=False)
        elif "" not in own:
            return MissingRequirement(
                f"no {V2[resource]} controller is mounted", "use Linux with control groups"
            )
        elif V2[resource] in _words(own[""] / "cgroup.controllers"):
            home = ParentGroup(own[""], v2=True)
        else:
            fix = f"{'sudo ' if os.geteuid() else ''}systemd-run --scope -p Delegate=yes hire ..."
            return MissingRequirement(f"the {V2[resource]} controller is not delegated to {own['']}", fix)
        if resource == "disk" and not self._disks:
            return MissingRequirement(
                "this machine shows no block device", "use a machine or VM with a disk of its own"
            )
        if not (os.access(home.folder, os.W_OK) and os.access(home.folder / "cgroup.procs", os.W_OK)):
            as_user = _delegation_fix() if home.v2 else "run the command with sudo"
            fix = as_user if os.geteuid() else "in a container, add --privileged"
            return MissingRequirement(f"{home.folder} cannot be written", fix)
        self.homes[resource] = home
        try:
            if home.v2 and not self._hand_down(home.folder, V2[resource]):
                what = "other processes share our control group, so v2 lets it have no limited child"
                return MissingRequirement(what, _delegation_fix())
            with self.group({resource: LEAST[resource]}):
                return None
        except (OSError, HireError) as error:
            return MissingRequirement(
                str(error), f"use a kernel that can limit {resource} with control groups"
            )

    def _hand_down(self, home: Path, controller: str) -> bool:
        """Enables a v2 controller for the children of `home`. Returns whether that is possible.

        Only the root, or a group with no process, may do so. So this process first moves into a child.
        """
        subtree = home / "cgroup.subtree_control"
        if controller in _words(subtree):
            return True
        is_root = not (home / "cgroup.type").exists()
        if not is_root and (processes := set(_words(home / "cgroup.procs"))):
            us = str(os.getpid())
            if processes != {us}:
                return False
            aside = self._undo.enter_context(_child(home))
            self._undo.callback((home / "cgroup.procs").write_text, us)
            (aside / "cgroup.procs").write_text(us)
        subtree.write_text(f"+{controller}")
        if not is_root:  # in the root, others may have come to rely on it
            self._undo.callback(subtree.write_text, f"-{controller}")
        return True

    def _settings(self, resource: Limited, amount: float, group: Path) -> list[tuple[str, object]]:
        whole = int(amount)
        match resource, self.homes[resource].v2:
            case "cpu", True:
                return [("cpu.max", f"{int(amount * PERIOD_US)} {PERIOD_US}")]
            case "cpu", False:
                return [("cpu.cfs_period_us", PERIOD_US), ("cpu.cfs_quota_us", _v1_quota(group, amount))]
            case "memory", v2:
                return [("memory.max" if v2 else "memory.limit_in_bytes", whole)]
            case _, True:
                return [("io.max", f"{disk} rbps={whole} wbps={whole}") for disk in self._disks]
        files = ("blkio.throttle.read_bps_device", "blkio.throttle.write_bps_device")
        return [(file, f"{disk} {whole}") for file in files for disk in self._disks]

    def _forbid_swap(self, group: Path, limit: int) -> None:
        """Or a program would outlive its memory limit in swap, and seem to need less than it does.

        A kernel that does not account for swap lacks the files, which matters only if the machine has some.
        """
        v2 = self.homes["memory"].v2
        if not v2:  # this alone keeps a v1 group out of swap, unless the whole machine runs short
            (group / "memory.swappiness").write_text("0")
        try:
            # v1 limits memory and swap together.
            file, value = ("memory.swap.max", 0) if v2 else ("memory.memsw.limit_in_bytes", limit)
            (group / file).write_text(str(value))
        except OSError:
            if v2 and self._swaps:
                raise

    @contextmanager
    def group(self, limits: Limits) -> Iterator[ControlGroup]:
        """A new group with those of the limits that are ours to apply."""
        with ExitStack() as made:
            doing = "make a control group"
            try:
                parents = {home.folder for home in self.homes.values()}
                children = {parent: made.enter_context(_child(parent)) for parent in parents}
                folders = {resource: children[home.folder] for resource, home in self.homes.items()}
                for resource in folders.keys() & limits.keys():
                    doing = f"limit {resource} to {show(resource, limits[resource])}"
                    for file, value in self._settings(resource, limits[resource], folders[resource]):
                        (folders[resource] / file).write_text(str(value))
                    if resource == "memory":
                        doing = "keep the program out of swap"
                        self._forbid_swap(folders[resource], int(limits[resource]))
            except OSError as error:
                raise HireError(f"the kernel refused to {doing}: {error.strerror}") from None
            yield ControlGroup(folders)


@contextmanager
def controls(root: Path = Path("/"), resources: Iterable[Limited] = tuple(V1)) -> Iterator[CgroupControls]:
    with ExitStack() as undo:
        yield CgroupControls(root, undo, resources)


def missing_for_containers() -> MissingRequirement | None:
    with controls(resources=OF_CONTAINERS) as ours:
        return next(iter(ours.missing.values()), None)
