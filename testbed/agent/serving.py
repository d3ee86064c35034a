"""A fabric's switches and its agent, brought up and down together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from hire.common.files import private_folder, private_listener
from hire.controlplane.network.description import Description
from hire.testbed.agent.containers import Containers
from hire.testbed.agent.server import AgentServer
from hire.testbed.agent.tasks import Tasks
from hire.testbed.network.blueprint import CGROUPS_FOLDER
from hire.testbed.network.fabric import Fabric
from hire.testbed.setups import Setup


@asynccontextmanager
async def serving(
    folder: Path, description: Description, fabric: Fabric, setup: Setup, stopping: asyncio.Event
) -> AsyncIterator[None]:
    """The agent sets `stopping` when it is asked to end."""
    assert description.agent and description.bindings
    log = folder / "tasks.log"
    tasks = Tasks(fabric, private_folder(description.bindings), log)
    containers = Containers(fabric, tasks, log, folder / CGROUPS_FOLDER)
    agent = AgentServer(description, fabric, tasks, containers, setup, stopping)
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
        answering = asyncio.create_task(agent.serve(listener))
        try:
            yield
        finally:
            answering.cancel()
            await asyncio.gather(answering, return_exceptions=True)


async def _stop_devices(fabric: Fabric) -> None:
    await asyncio.gather(*(device.stop() for device in fabric.devices.values()))
