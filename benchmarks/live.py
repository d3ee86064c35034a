"""The live side at k = 4, each figure beside a baseline from the same run. Needs root, Mininet and BMv2."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import finsy
from applications_probe import packets_a_second

import hire
from hire.controlplane.p4runtime.access import SwitchAccess
from hire.controlplane.p4runtime.reconciler import BATCH, SwitchReconciler
from hire.controlplane.p4runtime.session import Pipeline, Session
from hire.p4src.program import Program
from hire.p4src.tables import Action, Key
from hire.testbed.setups import PRIVATE_NAMESPACES

REPEATS = 3
ENTRIES = 4096
OURS = "import hire, sys\nwith hire.live_cluster(switch='bmv2', net='mininet'): print('ready', flush=True)"


def seconds_until_ready(command):
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline() == b"ready\n"
        return time.perf_counter() - started


def start_up():
    """Both are timed from the start of a fresh process. Ours also has routes written and its API up."""
    ours, bare = [], []
    for _ in range(REPEATS):
        ours.append(seconds_until_ready([sys.executable, "-c", OURS]))
        with tempfile.TemporaryDirectory() as folder:
            script = Path(__file__).with_name("live_bare.py")
            bare.append(seconds_until_ready([*PRIVATE_NAMESPACES, sys.executable, script, folder]))
    return median(ours), median(bare)


async def reconciler_rate(address):
    session = Session("s1", SwitchAccess.model_validate({"address": address, "device-id": 1, "ports": {}}))
    switch = SwitchReconciler(0, "s1", Pipeline(Program()).codec)
    await session.open()
    switch.session = session
    await switch.sync()
    started = time.perf_counter()
    switch.wanted["all"] = {Key("peers", divmod(i, 64)): Action("address_to", (i, i)) for i in range(ENTRIES)}
    await switch.sync()
    rate = ENTRIES / (time.perf_counter() - started)
    switch.wanted.clear()
    await switch.sync()
    await session.close()
    return rate


async def finsy_rate(address):
    async with finsy.Switch("s1", address) as switch:
        started = time.perf_counter()
        entries = [
            finsy.P4TableEntry(
                "peers",
                match=finsy.P4TableMatch(instance=i // 64, peer=i % 64),
                action=finsy.P4TableAction("address_to", ip=i, port=i),
            )
            for i in range(ENTRIES)
        ]
        for start in range(0, ENTRIES, BATCH):
            await switch.insert(entries[start : start + BATCH])
        rate = ENTRIES / (time.perf_counter() - started)
        await switch.delete_many([finsy.P4TableEntry("peers")])
    return rate


def write_rates():
    with hire.bare_switch(Program().json, Program().p4info, "bmv2") as switch:
        runs = [
            [asyncio.run(rate(switch.address)) for rate in (reconciler_rate, finsy_rate)] for _ in range(5)
        ]
    return map(median, zip(*runs, strict=True))


def switch_megabytes(cluster, kind):
    """Proportional set size, so shared pages count once. The built-in switches are the testbed's process."""
    mark = b"simple_switch_grpc" if kind == "bmv2" else b"hire.testbed\0"
    folder, total = os.fsencode(cluster.testbed.folder), 0
    for process in Path("/proc").glob("[0-9]*"):
        try:
            command = (process / "cmdline").read_bytes()
            if mark in command and folder in command:
                total += int((process / "smaps_rollup").read_text().partition("Pss:")[2].split()[0])
        except OSError:
            continue
    return total / 1000


def milliseconds_until_live(cluster, template, service):
    times = []
    for _ in range(9):
        cluster.submit(hire.request("timed", {"x": hire.composite(template, {service: {}})}))
        times.append(cluster.rounds()[-1]["ms"])
        cluster.cancel("timed")
    return median(times)


def row(what, ours, baseline, against):
    digits = 1 if ours < 20 else 0
    print(f"| {what} | {ours:,.{digits}f} | {baseline:,.{digits}f} ({against}) | {ours / baseline:.2f} |")


def main():
    print("| | HIRE | Baseline | Ratio |\n|---|---|---|---|")
    row("Seconds until ready", *start_up(), "bare Mininet, BMv2 and the push")
    row(f"Entries a second, in a diff of {ENTRIES:,}", *write_rates(), "a bare finsy loop")
    rates, memory, latencies = [], [], []
    for kind in ("builtin", "bmv2"):
        with hire.live_cluster(switch=kind, net="mininet") as cluster:
            rates.append(packets_a_second(cluster))
            memory.append(switch_megabytes(cluster, kind))
            for template, service in (("coordinator", "netchain"), ("cache", "netcache")):
                latencies.append(
                    f"{service} on {kind} {milliseconds_until_live(cluster, template, service):.0f} ms"
                )
    row("Built-in switch: packets a second", *rates, "BMv2")
    row("Built-in switch: MB for 20", *memory, "BMv2")
    print("\nFrom the start of the deciding round until live:", "; ".join(latencies))


if __name__ == "__main__":
    main()
