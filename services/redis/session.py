"""One client's conversation with a gateway: its handshake, its transaction, and the dispatch of commands."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import ClassVar

from hire.services.keyvalue.store import CAPACITY_BYTES
from hire.services.redis.backend import Backend, Call
from hire.services.redis.commands import COMMANDS, SYNTAX_ERROR, Command, integer
from hire.services.redis.resp import (
    MAX_ARGUMENTS,
    MAX_COMMAND_BYTES,
    CommandError,
    Connection,
    ProtocolError,
    Reply,
    as_integer,
    encode,
)

REDIS_VERSION = b"7.0.0"
"""Whose replies and errors these are."""
SETTINGS = {
    b"save": b"",
    b"appendonly": b"no",
    b"databases": b"1",
    b"maxmemory": b"%d" % CAPACITY_BYTES,
    b"maxmemory-policy": b"noeviction",
}
_HTTP = ("post", "host:")
"""A web page can make a browser send these to a loopback port. As in Redis, they end the connection."""
_NEVER_QUEUED = ("multi", "exec", "discard", "quit")


def _shown(word: bytes) -> str:
    return word[:128].decode(errors="replace")


def _wrong_arity(name: str) -> CommandError:
    return CommandError(f"ERR wrong number of arguments for '{name}' command")


def _unknown_subcommand(command: str, word: bytes) -> CommandError:
    return CommandError(f"ERR unknown subcommand '{_shown(word)}'. Try {command} HELP.")


class Session:
    """Answers one connection's commands, in their order."""

    def __init__(self, connection: Connection, backend: Backend, number: int) -> None:
        self._connection = connection
        self._backend = backend
        self._number = number
        self._protocol = 2
        self._name: bytes | None = None
        self._ending = False
        self._queued: list[Call] | None = None
        """The commands since MULTI."""
        self._queued_bytes = 0
        self._aborted = False

    def run(self) -> None:
        with suppress(OSError):
            with suppress(EOFError):
                while not self._ending:
                    reply = self._answer_next()
                    self._connection.write(encode(reply, self._protocol))
            self._connection.flush()

    def _answer_next(self) -> Reply:
        try:
            return self._answer(*self._connection.read())
        except ProtocolError as error:
            self._ending = True
            return CommandError(f"ERR Protocol error: {error}")
        except CommandError as error:
            self._aborted = True
            return error

    def _answer(self, first: bytes, *arguments: bytes) -> Reply:
        name = _shown(first).lower()
        if name in _HTTP:
            raise EOFError
        if not (command := COMMANDS.get(name) or self._own_command(name)):
            shown = "".join(f"'{_shown(word)}' " for word in arguments[:8])
            raise CommandError(f"ERR unknown command '{_shown(first)}', with args beginning with: {shown}")
        if len(arguments) + 1 != command.arity and not 0 < -command.arity <= len(arguments) + 1:
            raise _wrong_arity(name)
        if name in _NEVER_QUEUED:
            return command.run(None)
        if self._queued is None:
            return self._backend.run([(command, arguments)])[0]
        self._queued_bytes += sum(map(len, arguments))
        if self._queued_bytes > MAX_COMMAND_BYTES or len(self._queued) >= MAX_ARGUMENTS:
            raise CommandError(
                f"ERR a transaction holds at most {MAX_COMMAND_BYTES >> 20} MiB in {MAX_ARGUMENTS:,} commands"
            )
        self._queued.append((command, arguments))
        return "QUEUED"

    def _own_command(self, name: str) -> Command | None:
        if name not in self._OWN:
            return None
        method, arity = self._OWN[name]
        return Command(lambda _, *arguments: method(self, *arguments), arity, False, slice(0))

    def _multi(self) -> Reply:
        if self._queued is not None:
            return CommandError("ERR MULTI calls can not be nested")
        self._queued, self._queued_bytes, self._aborted = [], 0, False
        return "OK"

    def _end_transaction(self, command: str) -> Sequence[Call]:
        queued, self._queued = self._queued, None
        if queued is None:
            raise CommandError(f"ERR {command} without MULTI")
        return queued

    def _exec(self) -> Reply:
        calls = self._end_transaction("EXEC")
        if self._aborted:
            raise CommandError("EXECABORT Transaction discarded because of previous errors.")
        return self._backend.run(calls)

    def _discard(self) -> Reply:
        self._end_transaction("DISCARD")
        return "OK"

    def _quit(self) -> Reply:
        self._ending = True
        return "OK"

    def _ping(self, *message: bytes) -> Reply:
        if len(message) > 1:
            raise _wrong_arity("ping")
        return message[0] if message else "PONG"

    def _select(self, database: bytes) -> Reply:
        if integer(database):
            raise CommandError("ERR DB index is out of range")
        return "OK"

    def _auth(self, *_: bytes) -> Reply:
        raise CommandError(
            "ERR AUTH <password> called without any password configured for the default user. "
            "Are you sure your configuration is correct?"
        )

    def _hello(self, *words: bytes) -> Reply:
        protocol = as_integer(words[0]) if words else self._protocol
        if protocol not in (2, 3):
            raise CommandError("NOPROTO unsupported protocol version")
        match [word.lower() for word in words[1:]]:
            case [b"auth", *_]:
                self._auth()
            case [b"setname", _]:
                self._name = words[2]
            case [_, *_]:
                raise CommandError(SYNTAX_ERROR)
        self._protocol = protocol
        return {
            b"server": b"redis",
            b"version": REDIS_VERSION,
            b"proto": protocol,
            b"id": self._number,
            b"mode": b"standalone",
            b"role": b"master",
            b"modules": [],
        }

    def _client(self, subcommand: bytes, *words: bytes) -> Reply:
        match subcommand.lower(), words:
            case b"id", ():
                return self._number
            case b"getname", ():
                return self._name
            case b"setname", (name,):
                self._name = name or None
            case b"setinfo", (_, _):
                pass  # a library's name and version, which only CLIENT LIST would show
            case _:
                raise _unknown_subcommand("CLIENT", subcommand)
        return "OK"

    def _config(self, subcommand: bytes, *patterns: bytes) -> Reply:
        if subcommand.lower() != b"get":
            raise _unknown_subcommand("CONFIG", subcommand)
        if not patterns:
            raise _wrong_arity("config|get")
        return {
            name: value
            for name, value in SETTINGS.items()
            if any(fnmatchcase(name, pattern[:128].lower()) for pattern in patterns)
        }

    def _command(self, *words: bytes) -> Reply:
        """redis-cli asks for this to complete what is typed."""
        if words:
            raise _unknown_subcommand("COMMAND", words[0])
        described: list[Reply] = []
        for name, (_, arity, writes, keys) in COMMANDS.items():
            flags: list[Reply] = ["write" if writes else "readonly"]
            described.append([name.encode(), arity, flags, 1, keys.stop or -1, keys.step or 1, []])
        return described + [[name.encode(), arity, [], 0, 0, 0, []] for name, (_, arity) in self._OWN.items()]

    def _info(self, *_: bytes) -> Reply:
        """There is only one section."""
        facts = f"redis_version:{REDIS_VERSION.decode()} redis_mode:standalone loading:0 role:master"
        return "\r\n".join(["# Server", *facts.split(), f"hire_composite:{self._backend.name}", ""]).encode()

    _OWN: ClassVar[dict[str, tuple[Callable[..., Reply], int]]] = {
        "multi": (_multi, 1),
        "exec": (_exec, 1),
        "discard": (_discard, 1),
        "quit": (_quit, -1),
        "ping": (_ping, -1),
        "echo": (lambda _, message: message, 2),
        "select": (_select, 2),
        "auth": (_auth, -2),
        "hello": (_hello, -1),
        "client": (_client, -2),
        "config": (_config, -2),
        "command": (_command, -1),
        "info": (_info, -1),
    }
    """The commands that touch no key, each with its arity."""
