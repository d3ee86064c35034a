"""A controller, built-in switches and a pretend host agent on one event loop. Writes can be made to fail."""

import asyncio
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from rig import CODEC

from hire.controlplane.daemon.assembly import Options, open_controller
from hire.controlplane.lifecycle.journal import Journal
from hire.controlplane.network.description import Network
from hire.controlplane.p4runtime.session import Session
from hire.controlplane.timing import Timing
from hire.hosts.agent import Census
from hire.scheduler.framework.loading import PolicyChoice
from hire.scheduler.requests.compstore import load_compstore
from hire.scheduler.requests.parsing import parse_request
from hire.testbed.network.blueprint import describe
from hire.testbed.network.local import LocalFabric

STORE = load_compstore()
QUICK = Timing(tick=0.04, grace=0.3, audit=0.3, longest_retry=0.1)


class PretendAgent:
    def __init__(self):
        self.tasks, self.ended = {}, set()
        self.containers, self.dead_hosts = {}, set()
        """The exit of each known run of a container, or None."""
        self.records = {}
        self.runs = {}
        """The specification of every run so far."""

    async def prepare(self, task, host, program):
        pass

    async def start(self, task, host, binding, index, data):
        self.tasks[task] = data

    async def run(self, task, container):
        if task not in self.containers:
            assert task not in self.runs, "it would run twice"
            self.runs[task], self.containers[task] = container, None
        return self.containers[task], {}

    async def free_port(self):
        return 25_000

    async def freeze(self, task):
        self.ended.add(task)
        return self.tasks.get(task)

    async def stop(self, task):
        self.tasks.pop(task, None)
        self.containers.pop(task, None)
        self.ended.discard(task)

    async def census(self):
        running, known = frozenset(self.tasks.keys() - self.ended), frozenset([*self.tasks, *self.containers])
        optional = {"containers": dict(self.containers), "records": self.records}
        return Census(running, known, frozenset(self.dead_hosts), **optional)

    async def ask(self, op):
        return {"links": []}


class Bench:
    def __init__(self, folder, spec, policy, timing):
        topology = STORE.topology(spec)
        self.network = Network(describe(topology, folder), topology)
        self.fabric = LocalFabric(self.network.description, "builtin", None)
        self.options = Options(policy=PolicyChoice(policy), journal=folder / "journal.sqlite", timing=timing)
        self.agent = PretendAgent()
        self.writes = []
        """(switch, table, kind) of every update sent, in order. Off unless `keep_writes`."""
        self.keep_writes = False
        self.interfere = None
        """If set: async (switch, request, write) -> refusals, in place of each write."""
        self.controller = self._running = None

    def _connect(self, name, access):
        session = Session(name, access)
        plain = session.write

        async def write(request):
            if self.keep_writes:
                self.writes += [(name, table_of(update), update.type) for update in request.updates]
            return await (self.interfere(name, request, plain) if self.interfere else plain(request))

        session.write = write
        return session

    async def start_controller(self):
        ready = asyncio.get_running_loop().create_future()

        async def run():
            async with open_controller(self.network, self.options, self.agent, self._connect) as controller:
                ready.set_result(controller)
                await asyncio.Event().wait()

        self._running = asyncio.create_task(run())
        await asyncio.wait([ready, self._running], return_when=asyncio.FIRST_COMPLETED)
        self.controller = ready.result() if ready.done() else self._running.result()

    async def kill_controller(self):
        """Stops it wherever it is. Nothing of it runs again, as after `kill -9`."""
        assert not self._running.done(), self._running.result()
        self._running.cancel()
        await asyncio.wait([self._running], timeout=30)
        assert self._running.done(), "the controller did not end"

    async def submit(self, document):
        return await self.controller.submit(parse_request(document, STORE))

    async def until(self, condition, seconds=60):
        async with asyncio.timeout(seconds):
            while not condition():
                assert not self._running.done(), self._running.result()
                await asyncio.sleep(0.005)

    async def settle(self):
        await self.until(lambda: self.controller.settled)

    def journal(self):
        with Journal(self.options.journal) as journal:
            return journal.requests()


def table_of(update):
    entity = update.entity
    if not entity.HasField("table_entry"):
        return entity.WhichOneof("entity")
    return CODEC.decode_key(entity.table_entry).table


@asynccontextmanager
async def bench_on(spec="triangle", policy="hire-plus", timing=QUICK):
    with tempfile.TemporaryDirectory(prefix="hire-") as folder:
        bench = Bench(Path(folder), spec, policy, timing)
        await asyncio.gather(*(device.start() for device in bench.fabric.devices.values()))
        try:
            await bench.start_controller()
            yield bench
            await bench.kill_controller()
        finally:
            bench._running.cancel()
            await asyncio.wait([bench._running], timeout=30)
            await asyncio.gather(*(device.stop() for device in bench.fabric.devices.values()))
