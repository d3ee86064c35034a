"""The testbed's process. `launcher.py` starts it."""

import argparse
import asyncio
import resource
import shutil
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from hire.common.files import private_folder, private_listener
from hire.common.processes import report_start, stop_event
from hire.controlplane.network.description import Description
from hire.testbed.agent.containers import Containers
from hire.testbed.agent.server import AgentServer
from hire.testbed.agent.tasks import Tasks
from hire.testbed.network.blueprint import CGROUPS_FOLDER, read_description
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
    assert description.agent and description.bindings
    fabric = _fabric(options, description)
    log = options.folder / "tasks.log"
    tasks = Tasks(fabric, private_folder(description.bindings), log)
    containers = Containers(fabric, tasks, log, options.folder / CGROUPS_FOLDER)
    stopping = stop_event(options.exit_with_parent)
    agent = AgentServer(description, fabric, tasks, containers, Setup(options.switch, options.net), stopping)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(_stop_devices, fabric)
        async with asyncio.TaskGroup() as starting:
            for device in fabric.devices.values():
                starting.create_task(device.start())
        listener = stack.enter_context(private_listener(description.agent))
        listener.listen(1024)
        listener.setblocking(False)
        stack.callback(tasks.crash)
        stack.push_async_callback(containers.close)
        serving = asyncio.create_task(agent.serve(listener))
        report_start()
        await stopping.wait()
        serving.cancel()
        await asyncio.gather(serving, return_exceptions=True)


async def _stop_devices(fabric: Fabric) -> None:
    await asyncio.gather(*(device.stop() for device in fabric.devices.values()))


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
