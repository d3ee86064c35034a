"""The controller's P4Runtime client against BMv2's behaviour and against the specification's."""

import asyncio
import socket
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

import grpc
import pytest
from finsy.p4client import P4RpcStatus
from finsy.proto import U128, p4r, p4r_grpc, rpc_code
from in_process import QUICK, bench_on
from live import one

from hire.controlplane.p4runtime import session as sessions
from hire.controlplane.p4runtime.access import SwitchAccess
from hire.controlplane.p4runtime.arbitration import HIGH_ELECTION_ID, TakeOver, bid
from hire.controlplane.p4runtime.session import NotPrimaryError, Pipeline, Session, SwitchError
from hire.p4src.program import Program
from hire.testbed.switches import restartable
from hire.testbed.switches.bmv2 import Bmv2Target
from hire.testbed.switches.builtin import BuiltinTarget
from hire.testbed.switches.builtin.hooks import NO_HOOKS
from hire.testbed.switches.builtin.service import P4RuntimeService

PIPELINE = Pipeline(Program())
LIKE_BMV2 = ["builtin", pytest.param("bmv2", marks=pytest.mark.bmv2)]


class Target:
    def __init__(self, address, stack):
        self.address, self._stack = address, stack
        channel = grpc.aio.insecure_channel(address)
        stack.push_async_callback(channel.close)
        self.stub = p4r_grpc.P4RuntimeStub(channel)

    def session(self, take_over=None, **more):
        access = SwitchAccess.model_validate({"address": self.address, "device-id": 1, "ports": {}} | more)
        session = Session("s1", access, take_over)
        self._stack.push_async_callback(session.close)
        return session

    async def client(self, election_id):
        """Someone else's stream, which stays open, and the answer to its bid."""
        stream = self.stub.StreamChannel()
        self._stack.callback(stream.cancel)
        return stream, await bid(stream, 1, election_id)

    async def until_primary(self, election_id):
        """A switch hears of a closed stream a moment later."""
        async with asyncio.timeout(60):
            while True:
                stream, answer = await self.client(election_id)
                if answer is not None and answer.status.code == rpc_code.OK:
                    return stream
                stream.cancel()
                await asyncio.sleep(0.01)


@asynccontextmanager
async def target(kind):
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        address, common = f"unix:{folder}/s", {"device_id": 1, "cpu_port": 255, "transmit": lambda *_: None}
        await stack.enter_async_context(
            Bmv2Target(address, log=folder / "log", **common)
            if kind == "bmv2"
            else BuiltinTarget(address, strict=kind == "strict", **common)
        )
        yield Target(address, stack)


def on(kind, scenario):
    async def run():
        async with target(kind) as switch:
            await scenario(switch)

    asyncio.run(run())


@pytest.mark.parametrize("kind", [*LIKE_BMV2, "strict"])
def test_a_session_programs_a_blank_switch(kind):
    async def scenario(switch):
        session = switch.session()
        await session.open()
        assert await session.cookie() is None
        await session.push(PIPELINE, replacing=False)
        assert (await session.cookie(), await session.read_entries(PIPELINE.codec)) == (PIPELINE.cookie, {})

    on(kind, scenario)


@pytest.mark.parametrize("kind", [*LIKE_BMV2, "strict"])
def test_a_dead_controllers_stream_is_outbid_only_on_request_and_only_once(kind):
    async def scenario(switch):
        await switch.session().open()
        with pytest.raises(NotPrimaryError, match="--take-over"):
            await switch.session().open()
        second, third = TakeOver(), TakeOver()
        await switch.session(second).open()
        await (session := switch.session(third)).open()
        assert third.won["s1"] == second.won["s1"] + 1
        with pytest.raises(NotPrimaryError):
            await switch.session(second).open()
        await session.push(PIPELINE, replacing=False)

    on(kind, scenario)


@pytest.mark.parametrize("kind", LIKE_BMV2)
@pytest.mark.parametrize("shell", [None, 1, 1 << 64])
def test_on_bmv2_an_open_shell_keeps_nobody_out(kind, shell):
    async def scenario(switch):
        await switch.client(shell)
        await switch.session().open()
        assert U128.decode((await switch.client(7))[1].election_id) == HIGH_ELECTION_ID

    on(kind, scenario)


@pytest.mark.parametrize("before", [None, 10])
def test_by_the_specification_the_users_own_controller_gets_its_switch_back(before):
    async def scenario(switch):
        if before:
            stream, _ = await switch.client(before)
            with pytest.raises(NotPrimaryError, match="election id 10"):
                await switch.session().open()
            await stream.done_writing()
            await stream.code()
        await (session := switch.session()).open()
        await session.close()
        await switch.until_primary(before or 1)

    on("strict", scenario)


def test_the_description_may_fix_the_election_id():
    async def scenario(switch):
        await switch.session(**{"election-id": 5}).open()
        assert U128.decode((await switch.client(2))[1].election_id) == 5

    on("builtin", scenario)


def test_the_strict_switch_answers_as_the_specification_says():
    async def scenario(switch):
        assert (await switch.client(None))[1].status.code == rpc_code.NOT_FOUND
        reply = await switch.stub.GetForwardingPipelineConfig(
            p4r.GetForwardingPipelineConfigRequest(device_id=1)
        )
        assert not reply.HasField("config")
        with pytest.raises(SwitchError, match="NOT_FOUND"):
            await switch.session(**{"device-id": 2}).open()

        await (session := switch.session(**{"election-id": 9})).open()
        await session.push(PIPELINE, replacing=False)
        digest = {"digest_entry": {"digest_id": PIPELINE.codec.p4info.digests[0].preamble.id}}
        with pytest.raises(grpc.aio.AioRpcError) as failure:
            await switch.stub.Read(
                p4r.ReadRequest(device_id=1, entities=[{"table_entry": {}}, digest])
            ).read()
        status = P4RpcStatus.from_rpc_error(failure.value)
        assert status.code.name == "UNKNOWN"
        assert {i: error.canonical_code.name for i, error in status.details.items()} == {1: "NOT_FOUND"}

        watcher, answer = await switch.client(8)
        assert answer.status.code == rpc_code.ALREADY_EXISTS
        await session.close()
        notice = (await watcher.read()).arbitration
        assert (notice.status.code, U128.decode(notice.election_id)) == (rpc_code.NOT_FOUND, 9)

    on("strict", scenario)


def test_a_controller_runs_and_restarts_on_strict_switches(monkeypatch):
    async def scenario():
        async with bench_on(timing=replace(QUICK, grace=60)) as bench:
            await bench.submit(one("chain", "coordinator", {"netchain": {}}))
            await bench.until(lambda: bench.controller.reconciler("chain").live)
            await bench.kill_controller()
            await bench.start_controller()
            assert (bench.controller.switch_manager.pushes, bench.controller.reconciler("chain").live) == (
                0,
                True,
            )

    monkeypatch.setattr(restartable, "BuiltinTarget", lambda *a, **k: BuiltinTarget(*a, strict=True, **k))
    asyncio.run(scenario())


def test_a_push_has_a_time_limit_of_its_own(monkeypatch):
    limits, push = [], P4RuntimeService.SetForwardingPipelineConfig

    async def slow_push(self, request, context):
        limits.append(context.time_remaining())
        await asyncio.sleep(60 if len(limits) > 1 else 0)
        return await push(self, request, context)

    async def scenario(switch):
        await (session := switch.session()).open()
        await session.push(PIPELINE, replacing=False)
        assert limits == [None]
        monkeypatch.setattr(sessions, "PUSH_TIMEOUT_S", 0.5)
        with pytest.raises(SwitchError, match=r"within 0\.5 s"):
            await session.push(PIPELINE, replacing=False)

    monkeypatch.setattr(P4RuntimeService, "SetForwardingPipelineConfig", slow_push)
    on("builtin", scenario)


def test_a_proxy_in_the_environment_is_not_used(monkeypatch):
    async def scenario():
        server = grpc.aio.server()
        p4r_grpc.add_P4RuntimeServicer_to_server(P4RuntimeService(1, print, False, NO_HOOKS), server)
        address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        await server.start()
        session = Session(
            "s1", SwitchAccess.model_validate({"address": address, "device-id": 1, "ports": {}})
        )
        try:
            assert await session.cookie() is None
        finally:
            await session.close()
            await server.stop(None)

    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        for name in ("grpc_proxy", "https_proxy", "http_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{refusing.getsockname()[1]}")
        for name in ("no_grpc_proxy", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        asyncio.run(scenario())
