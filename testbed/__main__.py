"""The testbed's process. `launcher.py` starts it."""

import argparse
import asyncio
import resource
import shutil
from contextlib import suppress
from pathlib import Path

import hire.common.own_process  # noqa: F401
from hire.common.processes import report_start, stop_event
from hire.controlplane.network.description import Description
from hire.testbed.agent.serving import serving
from hire.testbed.network.blueprint import read_description
from hire.testbed.network.fabric import Fabric, Tap
from hire.testbed.network.local import LocalFabric
from hire.testbed.setups import Setup


def _fabric(options: argparse.Namespace, description: Description) -> Fabric:
    tap: Tap | None = None
    if options.pcap:
        from hire.testbed.network.capture import Capture

        tap = Capture(options.pcap)
    if options.net == "local":
        return LocalFabric(description, options.switch, tap)
    from hire.testbed.network.emulated import MininetFabric

    return MininetFabric(description, options.switch, tap, options.folder)


async def _run(options: argparse.Namespace) -> None:
    description = read_description(options.folder)
    fabric, stopping = _fabric(options, description), stop_event(options.exit_with_parent)
    async with serving(options.folder, description, fabric, Setup(options.switch, options.net), stopping):
        report_start()
        await stopping.wait()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("switch")
    parser.add_argument("net")
    parser.add_argument("--pcap", type=Path)
    parser.add_argument("--exit-with-parent", action="store_true", help="end when standard input does")
    options = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16_384), most))
    try:
        asyncio.run(_run(options))
    except* OSError as failure:
        raise SystemExit(str(failure.exceptions[0])) from None
    shutil.rmtree(options.folder, ignore_errors=True)


main()
