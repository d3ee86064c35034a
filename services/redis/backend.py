"""What a gateway's connections share: clients of the composite, and the locks on its keys."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from hire.common.errors import HireError, InputError
from hire.hosts.client import Site, open_at
from hire.hosts.names import client_class
from hire.services.keyvalue.client import FullError, KeyValue
from hire.services.redis.commands import Command
from hire.services.redis.locks import KeyLocks
from hire.services.redis.resp import CommandError, Reply

MAX_CLIENTS = 64
"""Commands that are in the network at once."""

Call = tuple[Command, Sequence[bytes]]


@contextmanager
def _as_command_error() -> Iterator[None]:
    try:
        yield
    except (HireError, InputError, OSError) as error:
        raise CommandError(f"{'OOM' if isinstance(error, FullError) else 'ERR'} {error}") from None


class Backend:
    """Runs commands on one composite, for any number of threads."""

    def __init__(self, site: Site, name: str) -> None:
        self.name = name
        self._site = site
        if (binding := site.directory.find(name)) and not issubclass(client_class(binding), KeyValue):
            raise InputError(f"{name} holds no keys: name a cache, a coordinator or a replicator")
        self._idle: list[KeyValue] = [open_at(site, name)]
        self._allowed = threading.Semaphore(MAX_CLIENTS)
        self._locks = KeyLocks()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    @contextmanager
    def _client(self) -> Iterator[KeyValue]:
        if self._site.directory.edition(self.name) is None:
            raise CommandError(f"ERR {self.name} is no longer running")
        with self._allowed, _as_command_error():
            try:
                client = self._idle.pop()
            except IndexError:
                client = open_at(self._site, self.name)
            try:
                yield client
            finally:
                self._idle.append(client)

    def run(self, calls: Sequence[Call]) -> list[Reply]:
        """Runs them in order, with no other connection's command on their keys in between."""
        keys = {key for command, arguments in calls for key in arguments[command.keys]}
        with self._locks.holding(keys, any(command.writes for command, _ in calls)):
            return list(map(self._run_one, calls))

    def _run_one(self, call: Call) -> Reply:
        command, arguments = call
        try:
            with self._client() if arguments[command.keys] else nullcontext() as client:
                return command.run(client, *arguments)
        except CommandError as error:
            return error
