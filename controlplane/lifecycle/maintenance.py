"""What an operator can do to an instance's data."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hire.common.errors import InputError, unknown
from hire.common.types import Json
from hire.controlplane.lifecycle.controller import Controller, UnknownNameError
from hire.controlplane.lifecycle.deployer import Deployment
from hire.controlplane.lifecycle.request import RequestReconciler
from hire.controlplane.lifecycle.wiring import Gate
from hire.p4src.wire import Record


def _reconciler_of(controller: Controller, request: str, composite: str) -> RequestReconciler:
    reconciler = controller.reconciler(request)
    if composite not in reconciler.state.request.composites:
        raise UnknownNameError(unknown("composite", composite, reconciler.state.request.composites))
    return reconciler


def give_up(controller: Controller, request: str, composite: str) -> None:
    """Declares the data that a composite waits for to be lost."""
    _reconciler_of(controller, request, composite).give_up(composite)


@asynccontextmanager
async def _held(controller: Controller, request: str, composite: str) -> AsyncIterator[Deployment]:
    reconciler = _reconciler_of(controller, request, composite)
    async with reconciler.lock:
        deployment = reconciler.deployments.get(composite)
        if deployment is None or not deployment.switches:
            raise InputError(f"{request}/{composite} is not running on switches")
        yield deployment


def _plain(record: Record) -> Json:
    return {name: v.hex() if isinstance(v, bytes) else v for name, v in record._asdict().items()}


async def dump(controller: Controller, request: str, composite: str) -> Json:
    """An instance's records. It keeps serving meanwhile, so they may not be of one instant."""
    inspector, switches = controller.deployer.inspector, {}
    async with _held(controller, request, composite) as deployment:
        for switch in deployment.switches:
            records = await inspector.dump(deployment.wiring, switch)
            switches[controller.switch_manager.switches[switch].name] = {
                "summary": _plain((await inspector.summary(deployment.instance, switch)).record),
                "records": [{"slot": slot} | _plain(record) for slot, record in records.items()],
            }
    return {"switches": switches}


async def reset(controller: Controller, request: str, composite: str) -> None:
    """Clears an instance's records. It admits no traffic meanwhile, so that its switches stay in step."""
    deployer = controller.deployer
    async with _held(controller, request, composite) as deployment:
        await deployer.set_gate(deployment, Gate.CONTROLLER)
        for switch in deployment.switches:
            await deployer.inspector.reset(deployment.instance, switch)
        await deployer.set_gate(deployment, Gate.TRAFFIC)
