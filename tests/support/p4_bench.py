"""One switch of either kind with a bare P4Runtime client, for tests that look at exact answers."""

import asyncio
import tempfile
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path

import grpc
import pytest
from finsy.proto import U128, p4i, p4r, p4r_grpc, rpc_status
from google.protobuf import text_format

from hire import p4src
from hire.p4src.tables import to_bytes
from hire.testbed.switches.bmv2 import Bmv2Target
from hire.testbed.switches.builtin import BuiltinTarget

PROGRAMS = Path(__file__).parents[1] / "testbed" / "switches" / "builtin" / "programs"
DEVICE_ID = 1
CPU_PORT = 255
INSERT, MODIFY, DELETE = p4r.Update.INSERT, p4r.Update.MODIFY, p4r.Update.DELETE
Push = p4r.SetForwardingPipelineConfigRequest

on_both = pytest.mark.parametrize("kind", ["builtin", pytest.param("bmv2", marks=pytest.mark.bmv2)])


class Compiled:
    """One of the test programs, or "hire" for the resident one."""

    def __init__(self, name, folder=None):
        folder = folder or (Path(p4src.__file__).parent if name == "hire" else PROGRAMS)
        self.name = name
        self.json_path = folder / f"{name}.json"
        self.p4info_path = folder / f"{name}.p4info.txtpb"

    @cached_property
    def p4info(self):
        return text_format.Parse(self.p4info_path.read_text(), p4i.P4Info())

    def config(self):
        return p4r.ForwardingPipelineConfig(p4info=self.p4info, p4_device_config=self.json_path.read_bytes())

    def find(self, kind, name):
        return next(
            info for info in getattr(self.p4info, kind) if name in (info.preamble.name, info.preamble.alias)
        )

    def entry(self, table, key, action, *arguments, **extras):
        """An entity for a table of exact and LPM fields. An LPM field is given as (value, length)."""
        table, action = self.find("tables", table), self.find("actions", action)
        entry = p4r.TableEntry(table_id=table.preamble.id, **extras)
        for field, value in zip(table.match_fields, key, strict=True):
            if isinstance(value, tuple):
                entry.match.add(field_id=field.id, lpm={"value": to_bytes(value[0]), "prefix_len": value[1]})
            else:
                entry.match.add(field_id=field.id, exact={"value": to_bytes(value)})
        entry.action.action.action_id = action.preamble.id
        for parameter, value in zip(action.params, arguments, strict=True):
            entry.action.action.params.add(param_id=parameter.id, value=to_bytes(value))
        return p4r.Entity(table_entry=entry)


def digests(program):
    """Have each distinct sample of the program's digest sent at once, and only once."""
    config = {"max_list_size": 1, "ack_timeout_ns": 10**12}
    return p4r.Entity(digest_entry={"digest_id": program.p4info.digests[0].preamble.id, "config": config})


def group(group_id, *replicas):
    entry = {
        "multicast_group_id": group_id,
        "replicas": [{"egress_port": p, "instance": i} for p, i in replicas],
    }
    return p4r.Entity(packet_replication_engine_entry={"multicast_group_entry": entry})


def clone_session(session_id, *replicas):
    entry = {"session_id": session_id, "replicas": [{"egress_port": p, "instance": i} for p, i in replicas]}
    return p4r.Entity(packet_replication_engine_entry={"clone_session_entry": entry})


def inserts(*entities):
    return [p4r.Update(type=INSERT, entity=entity) for entity in entities]


class Bench:
    def __init__(self, switch, stub, sent):
        self.switch, self.stub, self._sent = switch, stub, sent
        self.election_id = 0
        self.stream = None
        self.notices = []  # stream messages other than arbitration and packet-in

    async def bid(self, stream, election_id, device_id=DEVICE_ID):
        bid = p4r.MasterArbitrationUpdate(device_id=device_id, election_id=U128.encode(election_id))
        await stream.write(p4r.StreamMessageRequest(arbitration=bid))

    async def lead(self):
        """Bid higher, and return the packet-ins that came before the answer."""
        self.stream = self.stream or self.stub.StreamChannel()
        self.election_id += 1
        await self.bid(self.stream, self.election_id)
        packets = []
        while not (message := await self.stream.read()).HasField("arbitration"):
            if message.HasField("packet"):
                packets.append(message.packet)
            else:
                self.notices.append(message)
        return packets

    def credentials(self):
        return {"device_id": DEVICE_ID, "election_id": U128.encode(self.election_id) if self.stream else None}

    async def push(self, config, action=Push.VERIFY_AND_COMMIT):
        await self.stub.SetForwardingPipelineConfig(Push(action=action, config=config, **self.credentials()))

    async def write(self, updates):
        """The name of each update's code."""
        try:
            await self.stub.Write(p4r.WriteRequest(updates=updates, **self.credentials()))
        except grpc.aio.AioRpcError as error:
            if error.code() != grpc.StatusCode.UNKNOWN:
                raise
            status = rpc_status.Status.FromString(error.trailing_metadata()["grpc-status-details-bin"])
            names = {code.value[0]: code.name for code in grpc.StatusCode}
            return [names[p4r.Error.FromString(detail.value).canonical_code] for detail in status.details]
        return ["OK"] * len(updates)

    async def install(self, *entities):
        assert await self.write(inserts(*entities)) == ["OK"] * len(entities)

    async def read(self, *wanted):
        call = self.stub.Read(p4r.ReadRequest(device_id=DEVICE_ID, entities=wanted))
        return [entity async for response in call for entity in response.entities]

    async def exchange(self, frames=(), packet_outs=()):
        """Send (port, frame) pairs and packet-outs. Return the pairs and packet-ins that they cause."""
        for port, frame in frames:
            self.switch.receive(port, frame)
        for packet in packet_outs:
            await self.stream.write(p4r.StreamMessageRequest(packet=packet))
        packet_ins = await self.lead() if packet_outs else []
        await self.settle()
        packet_ins += await self.lead()
        sent, self._sent[:] = sorted(self._sent), []
        return sent, packet_ins

    async def settle(self):
        if isinstance(self.switch, Bmv2Target):
            await self.switch.drain()


@asynccontextmanager
async def bench(kind, program=None):
    """A switch of the kind "builtin" or "bmv2". With a program, the client is primary and has pushed it."""
    sent = []
    with tempfile.TemporaryDirectory() as folder:
        address = f"unix:{folder}/switch"
        options = {
            "device_id": DEVICE_ID,
            "cpu_port": CPU_PORT,
            "transmit": lambda *frame: sent.append(frame),
        }
        if kind == "bmv2":
            switch = Bmv2Target(address, log=Path(folder, "log"), **options)
        else:
            switch = BuiltinTarget(address, **options)
        async with switch, grpc.aio.insecure_channel(address) as channel:
            client = Bench(switch, p4r_grpc.P4RuntimeStub(channel), sent)
            if program:
                await client.lead()
                await client.push(program.config())
                await client.settle()
            try:
                yield client
            except Exception as error:
                if kind == "bmv2":
                    error.add_note(f"BMv2's log ends: {Path(folder, 'log').read_text()[-500:]}")
                raise


async def code_of(call):
    """The name of the code with which an RPC ends."""
    try:
        await call
    except grpc.aio.AioRpcError as error:
        return error.code().name
    return "OK"


def run_on(kind, program, scenario):
    """Run `scenario(bench)` on a fresh switch."""

    async def main():
        async with asyncio.timeout(60), bench(kind, program) as client:
            return await scenario(client)

    return asyncio.run(main())
