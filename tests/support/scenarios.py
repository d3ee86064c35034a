"""Seeded fault scenarios on real processes: concurrent clients of one key-value composite, through faults.

    python tests/support/scenarios.py FIRST_SEED COUNT [--switch bmv2] [--starved] [--jobs N]

A seed fixes the flavor, the faults and the clients' draws, but not how the processes interleave. A scenario
fails if its history is not linearizable, if a call gets no answer, or if data is lost while a copy lives.
"""

import argparse
import json
import math
import random
import sys
import threading
import time
import traceback
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import psutil
from linearizability import UNKNOWN
from live import eventually, one
from traffic import TIMEOUT_S, Traffic

import hire
from hire.common.cgroups import controls
from hire.controlplane.network.description import read_network
from hire.hosts.directory import Directory
from hire.scheduler.requests.compstore import load_compstore

TOPOLOGY = "leaf-spine:3,3,2"
LEAVES, SPINES = ["leaf1", "leaf2", "leaf3"], ["spine1", "spine2", "spine3"]
CLIENT_HOSTS = ["h1", "h3", "h4", "h6"]
STARVED_CORES = 0.15
BURST_CALLS = 10
HOLDS_S = [0.2, 1, 3.5, 6, 11]
"""How long faults last. The last two outlast a failover, so that a copy comes back late."""
NEEDLESS_LOSS = "state_lost, though enough copies lived"

SERVICES = {
    "cache": {"netcache": {"switches": 2}, "distcache": {"switches": 3}, "incbricks": {}},
    "coordinator": {"netchain": {"ft": 2}},
    "replicator": {"harmonia": {}, "hovercraft": {}},
}
FLAVORS = [(template, flavor) for template, services in SERVICES.items() for flavor in (*services, "server")]
FAULTS = [
    "kill-switch",
    "kill-host",
    "crash-tasks",
    "kill-controller",
    "pause-switch",
    "pause-tasks",
    "cut-switch",
    "cut-host",
    "drain",
    "move",
]


class Step(NamedTuple):
    """Faults that strike together, and are undone after `hold_s`."""

    faults: tuple[str, ...]
    hold_s: float


class Plan(NamedTuple):
    """All that a seed decides."""

    seed: int
    template: str
    flavor: str
    steps: list[Step]
    impairment: dict[str, float]


def plan_of(seed):
    draw = random.Random(seed)
    steps = []
    for _ in range(2):
        faults = draw.choices(FAULTS, k=draw.choice([1, 1, 2]))
        if draw.random() < 0.2:  # to all copies at once
            faults = [draw.choice(["pause-switch", "pause-tasks", "cut-switch", "kill-switch"])] * 3
        steps.append(Step(tuple(faults), draw.choice(HOLDS_S)))
    impairments = [{}, {"reordering": 0.2}, {"loss": 0.005, "duplication": 0.03, "reordering": 0.1}]
    return Plan(seed, *FLAVORS[seed % len(FLAVORS)], steps, draw.choice(impairments))


class Placement(NamedTuple):
    """The instance that clients are told of, with its machines by name."""

    instance: int
    flavor: str
    switches: list[str]
    hosts: list[str]


class Stage:
    """A running cluster, on which scenarios are played one after the other."""

    def __init__(self, cluster, group=None):
        self.cluster = cluster
        self.testbed = cluster.testbed
        self.network = read_network(self.testbed.description, load_compstore())
        self._group = group
        topology = self.network.topology
        self._names = {str(self.network.switch_ip(i)): s.name for i, s in enumerate(topology.switches)}
        self._names |= {str(self.network.host(i).ip): s.name for i, s in enumerate(topology.servers)}
        self._starve(int(self.testbed.lock.read_text()))
        self._starve(cluster.state.read_endpoint()["pid"])

    def placement(self, composite):
        binding = Directory(self.network.description.bindings).find(composite)
        places = ([self._names[ip] for ip, _ in each] for each in (binding.switches, binding.servers))
        return Placement(binding.instance, binding.implementation, *places)

    def submit(self, name, template, flavor, services):
        """Starts `name/x` on servers or as the first service, which may use the spines; a second, the leaves.

        So draining decides the flavor, and the policy may not revisit it.
        """
        offered = {
            service: SERVICES[template][service] | {"sram": "250kB", "locality": tier}
            for service, tier in zip(services, ("core", "tor"), strict=False)
        }
        # No two containers fit on one host.
        offered["server"] = {"containers": 2 if template == "cache" else 3, "cpu": 60}
        self.wait_until_whole()
        with self.drained(LEAVES + SPINES if flavor == "server" else LEAVES):
            self.cluster.submit(one(name, template, offered, movable=False))
            self.wait_until_live(name)

    def wait_until_live(self, name, unlike=()):
        """With an instance that is none of `unlike`."""

        def live():
            now = self.cluster.request(name, wait=5)
            return (now["live"] and self.placement(f"{name}/x").instance not in unlike) or time.sleep(0.1)

        eventually(live, TIMEOUT_S)

    @contextmanager
    def drained(self, switches):
        for switch in switches:
            self.cluster.drain(switch)
        yield
        for switch in switches:
            self.cluster.drain(switch, False)

    def leaf_of(self, host):
        return next(leaf for leaf in LEAVES if host in self.network.description.switches[leaf].ports)

    def start_controller(self):
        self.cluster.start_controller()
        self._starve(self.cluster.state.read_endpoint()["pid"])

    def wait_until_whole(self):
        def whole():
            now = self.cluster.status()
            down = any(switch["state"] == "down" for switch in now["switches"].values())
            return not (down or now["dead_servers"] or now["broken_links"]) or time.sleep(0.2)

        eventually(whole, TIMEOUT_S)

    def _starve(self, pid):
        if self._group:
            for process in (root := psutil.Process(pid), *root.children(recursive=True)):
                (self._group.folders["cpu"] / "cgroup.procs").write_text(str(process.pid))


@contextmanager
def staged(switch="builtin", cgroups=None):
    """With `cgroups`, the testbed and the controller share STARVED_CORES once they have started."""
    with ExitStack() as stack:
        group = cgroups and stack.enter_context(cgroups.group({"cpu": STARVED_CORES}))
        yield Stage(stack.enter_context(hire.live_cluster(TOPOLOGY, switch=switch, net="local")), group)


def enough_to_lose(template, flavor, switches, hosts, destroyed):
    """Whether an instance may lose data once these machines have lost their memory: see docs/recovery.md."""
    if flavor == "netchain":
        return destroyed.issuperset(switches)
    dead = sum(host in destroyed for host in hosts)
    return dead >= (1 if template == "cache" else len(hosts) if flavor == "harmonia" else len(hosts) // 2 + 1)


class Scenario:
    """One plan as it is played. The fault `a-b` is the method `_a_b`, which leaves its undoing in `_undo`."""

    def __init__(self, stage, plan):
        self._stage, self._cluster, self._testbed, self._plan = stage, stage.cluster, stage.testbed, plan
        self._name = f"s{plan.seed}"
        self._composite = f"{self._name}/x"
        self._draw = random.Random(f"victims/{plan.seed}")
        self._traffic = Traffic(plan.seed)
        self._undo = ExitStack()
        self._struck = []
        self._victims = set()
        self._destroyed = set()
        self._doomed = set()
        """The instances that have had a part destroyed, and so must be replaced."""
        self._may_lose_from = math.inf

    def play(self):
        began, traffic, lost, problems = time.monotonic(), self._traffic, False, []
        try:
            self._submit()
            traffic.duplicating = "duplication" in self._plan.impairment
            self._testbed.impair(**self._plan.impairment, seed=self._plan.seed)
            traffic.flavors[self._placement().instance] = self._placement().flavor
            with traffic.running(self._cluster, self._composite, CLIENT_HOSTS):
                for step in self._plan.steps:
                    if not lost:
                        self._may_lose_from = math.inf
                        lost = self._take(step)
            lost = self._status()["state_lost"]
            self._testbed.impair()
            self._cluster.cancel(self._name)
        except Exception:
            problems.append(traceback.format_exc(limit=-4))
        if lost and self._may_lose_from == math.inf:
            problems.append(NEEDLESS_LOSS)
        wrong, excused = traffic.judge(self._may_lose_from if lost else math.inf)
        problems += [f"not linearizable: {call}" for call in wrong]
        return {
            "seed": self._plan.seed,
            "flavor": f"{self._plan.template}/{self._plan.flavor}",
            "ran_as": list(traffic.flavors.values()),
            "impairment": self._plan.impairment,
            "faults": self._struck,
            "calls": len(traffic.history),
            "in_doubt": sum(call.result == UNKNOWN for call in traffic.history),
            "linearizable": not wrong and not excused,
            "netchain_exception": excused,
            "state_lost": lost,
            "seconds": round(time.monotonic() - began, 1),
            "problems": problems,
        } | ({"log": self._cluster.state.log.read_text().splitlines()[-30:]} if problems else {})

    def _submit(self):
        template, flavor = self._plan.template, self._plan.flavor
        services = sorted(SERVICES[template], key=lambda name: (name != flavor, self._draw.random()))
        self._stage.submit(self._name, template, flavor, services[:2])

    def _take(self, step):
        """Returns whether the composite shows `state_lost` afterwards."""
        self._victims, self._destroyed, self._began = set(), set(), time.monotonic()
        self._traffic.burst(BURST_CALLS)
        time.sleep(self._draw.uniform(0.02, 0.1))
        with self._undo:
            # The others need a controller.
            for fault in sorted(step.faults, key=lambda fault: fault == "kill-controller"):
                self._struck.append(f"{fault} {getattr(self, '_' + fault.replace('-', '_'))()}".strip())
            time.sleep(step.hold_s)
        self._struck.append(f"undone after {step.hold_s} s")
        self._traffic.burst(BURST_CALLS)
        self._stage.wait_until_whole()
        self._stage.wait_until_live(self._name, unlike=self._doomed)
        self._traffic.finish_burst()
        return self._status()["state_lost"]

    def _status(self):
        return self._cluster.request(self._name)["composites"]["x"]

    def _placement(self):
        return self._stage.placement(self._composite)

    def _victim(self, own, others):
        """One of the instance's own machines if any is left, and most often the first: a head or a leader."""
        left = [m for m in own if m not in self._victims] or [m for m in others if m not in self._victims]
        self._victims.add(victim := self._draw.choice([left[0], *left]))
        return victim

    def _some_switch(self):
        return self._victim(self._placement().switches, LEAVES + SPINES)

    def _some_host(self):
        return self._victim(self._placement().hosts, self._stage.network.description.hosts)

    def _switch_off(self, setter):
        setter(False)
        self._undo.callback(setter, True)

    def _destroy(self, machine, strike):
        """The instance may be moving, so both the one before and the one after count."""
        before = self._placement()
        strike()
        self._destroyed.add(machine)
        if machine in before.switches + before.hosts:
            self._doomed.add(before.instance)
        for _, flavor, switches, hosts in (before, self._placement()):
            if enough_to_lose(self._plan.template, flavor, switches, hosts, self._destroyed):
                self._may_lose_from = self._began
        return machine

    def _kill_switch(self):
        switch = self._some_switch()
        return self._destroy(switch, lambda: self._switch_off(partial(self._testbed.set_switch, switch)))

    def _kill_host(self):
        host = self._some_host()
        return self._destroy(host, lambda: self._switch_off(partial(self._testbed.set_host, host)))

    def _crash_tasks(self):
        host = self._some_host()
        return self._destroy(host, partial(self._testbed.crash_tasks, host))

    def _kill_controller(self):
        if "controller" not in self._victims:
            self._victims.add("controller")
            self._cluster.kill_controller()
            self._undo.callback(self._stage.start_controller)
        return ""

    def _pause_switch(self):
        switch = self._some_switch()
        self._switch_off(lambda running: self._testbed.pause_switch(switch, not running))
        return switch

    def _pause_tasks(self):
        host = self._some_host()
        self._switch_off(lambda running: self._testbed.pause_tasks(host, not running))
        return host

    def _cut_switch(self):
        switch = self._some_switch()
        for neighbour in SPINES if switch in LEAVES else LEAVES:
            self._switch_off(partial(self._testbed.set_link, switch, neighbour))
        return switch

    def _cut_host(self):
        host = self._some_host()
        self._switch_off(partial(self._testbed.set_link, self._stage.leaf_of(host), host))
        return host

    def _drain(self):
        return self._drain_all([self._some_switch()])

    def _move(self):
        """To another flavor: off its tier of switches or, from servers, by cutting one of those off."""
        switches = self._placement().switches
        if not switches:
            return f"off {self._cut_host()}"
        tier = LEAVES if switches[0] in LEAVES else SPINES
        return f"off {self._drain_all(self._draw.choice([tier, LEAVES + SPINES]))}"

    def _drain_all(self, switches):
        self._undo.enter_context(self._stage.drained(switches))
        return ",".join(switches)


def run(seeds, switch, cgroups, jobs, report):
    """Each job keeps its cluster from one scenario to the next, unless one fails."""
    waiting = deque(seeds)

    def next_seed():
        try:
            return waiting.popleft()
        except IndexError:
            return None

    def job():
        while waiting:
            with staged(switch, cgroups) as stage:
                for seed in iter(next_seed, None):
                    report(outcome := Scenario(stage, plan_of(seed)).play())
                    if outcome["problems"]:
                        break

    with ThreadPoolExecutor(jobs) as pool:
        try:
            for started in [pool.submit(job) for _ in range(jobs)]:
                started.result()
        finally:
            waiting.clear()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--switch", choices=["builtin", "bmv2"], default="builtin")
    parser.add_argument("--starved", action="store_true", help=f"give each cluster {STARVED_CORES} cores")
    parser.add_argument("--jobs", type=int, default=1, help="clusters that run at once")
    given = parser.parse_args()
    began, outcomes, printing = time.monotonic(), [], threading.Lock()

    def report(outcome):
        with printing:
            outcomes.append(outcome)
            print(json.dumps(outcome), flush=True)

    with ExitStack() as stack:
        cgroups = stack.enter_context(controls()) if given.starved else None
        if cgroups and "cpu" in cgroups.missing:
            parser.error(f"--starved: {cgroups.missing['cpu']}")
        seeds = range(given.first_seed, given.first_seed + given.count)
        run(seeds, given.switch, cgroups, min(given.jobs, given.count), report)
    counted = ("linearizable", "netchain_exception", "state_lost", "calls", "in_doubt")
    summary = {"scenarios": len(outcomes), "switch": given.switch, "starved": given.starved}
    summary |= {key: sum(outcome[key] for outcome in outcomes) for key in counted}
    summary["flavors"] = Counter(outcome["flavor"] for outcome in outcomes)
    summary["failed"] = sorted(outcome["seed"] for outcome in outcomes if outcome["problems"])
    print(json.dumps({"summary": summary | {"seconds": round(time.monotonic() - began)}}))
    return 1 if summary["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
