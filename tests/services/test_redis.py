"""The Redis gateway: its replies byte for byte, and Redis's own clients on a live cluster."""

import re
import shlex
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import redis
from live import HIRE, hire, one
from stores import Stores

from hire import live_cluster
from hire.common.errors import InputError
from hire.services.redis.backend import Backend
from hire.services.redis.gateway import unix_listener
from hire.services.redis.resp import Connection
from hire.services.redis.session import Session

NOT_INTEGER = "-ERR value is not an integer or out of range"
TRANSCRIPTS = {
    "strings": """
        GET k => $-1 | set k v => +OK | Get k => $1 v | APPEND k w => :2 | STRLEN k => :2 | TYPE k => +string
        SETRANGE k 1 xyz => :4 | GETRANGE k -3 -2 => $2 xy | GETSET k "a\\x41\\"" => $4 vxyz
        GETDEL k => $3 aA" | TYPE k => +none | SET '' 'it\\'s' => +OK | GET "" => $4 it's
        MSET a 1 b 2 a 3 => +OK | MGET a no b => *3 $1 3 $-1 $1 2 | EXISTS a a no => :2 | DEL a a b no => :2
    """,
    "conditions": """
        SET k 1 XX => $-1 | SET k 1 nx EX 9 => +OK | SET k 2 NX => $-1 | SETNX k 2 => :0
        SET k 3 XX GET KEEPTTL => $1 1 | TTL k => :9 | SET k 4 IFEQ 2 => $-1 | SET k 4 IFEQ 3 => +OK
        TTL k => :-1 | DELEX k IFEQ 3 => :0 | DELEX k IFEQ 4 => :1 | TTL k => :-2
        SET k v NX XX => -ERR syntax error | SET k v EX => -ERR syntax error | EXISTS k => :0
    """,
    "counters": f"""
        INCR n => :1 | INCRBY n 9 => :10 | DECRBY n 12 => :-2 | DECR n => :-3 | GET n => $2 -3
        INCRBYFLOAT n 3.1 => $3 0.1 | INCR n => {NOT_INTEGER} | INCRBY m 01 => {NOT_INTEGER}
        SET n 9223372036854775807 => +OK | INCR n => -ERR increment or decrement would overflow
        DECR n => :9223372036854775806 | INCRBYFLOAT n x => -ERR value is not a valid float
    """,
    "deadlines": """
        EXPIRE k 5 => :0 | PSETEX k 1500 v => +OK | PTTL k => :1500 | EXPIRE k 1 GT => :0
        EXPIRE k 5 XX GT => :1 | EXPIRE k 9 NX => :0 | EXPIRETIME k => :1700000005 | PERSIST k => :1
        PERSIST k => :0 | GETEX k PX 7 => $1 v | APPEND k w => :2 | PTTL k => :7 | EXPIRE k -1 => :1
        GET k => $-1 | SET k v PXAT 1 => +OK | EXISTS k => :0
        SETEX k 0 v => -ERR invalid expire time in 'setex' command
        SET k v EX 9223372036854775807 => -ERR invalid expire time in 'set' command
    """,
    "transactions": f"""
        EXEC => -ERR EXEC without MULTI | MULTI => +OK | SET k v => +QUEUED | INCR k => +QUEUED
        PING => +QUEUED | EXEC => *3 +OK {NOT_INTEGER} +PONG | MULTI => +OK | DEL k => +QUEUED
        GET => -ERR wrong number of arguments for 'get' command
        EXEC => -EXECABORT Transaction discarded because of previous errors.
        MULTI => +OK | DEL k => +QUEUED | DISCARD => +OK | GET k => $1 v
    """,
    "handshakes": """
        PING => +PONG | ECHO hi => $2 hi | SELECT 0 => +OK | SELECT 1 => -ERR DB index is out of range
        CLIENT SETINFO lib-name x => +OK | CLIENT SETNAME me => +OK | CLIENT GETNAME => $2 me
        CONFIG GET append* => *2 $10 appendonly $2 no | HELLO 4 => -NOPROTO unsupported protocol version
        HSET h "a\\r\\n+OK" => -ERR unknown command 'HSET', with args beginning with: 'h' 'a  +OK'_
        QUIT => +OK | PING =>
    """,
}


@pytest.fixture
def stores(tmp_path, monkeypatch):
    return Stores(tmp_path, monkeypatch)


@pytest.fixture
def converse(stores):
    """Sends everything before it reads anything, and returns all that comes back."""
    backend = Backend(stores.site, "a/x")

    def serve(sock):
        with sock:
            Session(Connection(sock), backend, 1).run()

    def converse(sent):
        ours, theirs = socket.socketpair()
        with ThreadPoolExecutor(1) as pool, ours:
            ours.settimeout(60)
            pool.submit(serve, theirs)
            ours.sendall(sent)
            ours.shutdown(socket.SHUT_WR)
            return b"".join(iter(lambda: ours.recv(1 << 20), b""))

    return converse


def command(*words):
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in words)


@pytest.mark.parametrize("name", TRANSCRIPTS)
def test_replies_are_those_of_redis(converse, name):
    """In a transcript a space may stand for a line's end, and _ stands for a space."""
    steps = [step.split("=>") for step in re.split(r"[|\n]", TRANSCRIPTS[name].strip())]
    replies = converse("".join(f"{asked}\r\n" for asked, _ in steps).encode()).decode()
    expected = "".join(f"{reply.strip()} " for _, reply in steps if reply)
    assert replies.replace("\r\n", " ") == expected.replace("_", " ")


def test_after_hello_3_nothing_is_a_null_and_settings_are_a_map(converse):
    replies = converse(b"HELLO 3\nGET k\n\nCONFIG GET save\n")
    assert replies.startswith(b"%7\r\n")
    assert replies.endswith(b"_\r\n%1\r\n$4\r\nsave\r\n$0\r\n\r\n")


def test_a_client_may_send_a_long_pipeline_before_it_reads(converse):
    binary = bytes(range(256)) * 400
    replies = converse(
        command(b"SET", b"\0\r\n", binary) + command(b"ECHO", binary) * 30 + b'GET "\\x00\\r\\n"\n'
    )
    assert replies == b"+OK\r\n" + b"$102400\r\n%b\r\n" % binary * 31


def test_a_value_past_the_limit_is_refused_and_the_connection_goes_on(converse):
    replies = converse(
        b"SET k v\n" + command(b"SET", b"k", bytes(2**20 + 1)) + b"SETRANGE k 1048576 x\nGET k\n"
    )
    assert replies.split(b"\r\n")[1:] == [
        b"-ERR a key or value holds at most 1,048,576 bytes, not 1,048,577",
        b"-ERR a value of a/x holds at most 1,048,576 bytes, not 1,048,577",
        *(b"$1", b"v", b""),
    ]


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (b"*x\r\n", "invalid multibulk length"),
        (b"*1\r\n$-1\r\n", "invalid bulk length"),
        (b"*1\r\n:1\r\n", "expected '$', got ':'"),
        (b"*1\r\n$1\r\nPING\r\n", "an argument is longer than its stated length"),
        (b'SET k "v\r\n', "unbalanced quotes in request"),
        (b"x" * 65_536, "too big inline request"),
        (b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", None),
    ],
    ids=range(7),
)
def test_what_is_not_the_protocol_ends_the_connection(converse, stores, sent, cause):
    replies = converse(sent + b"SET k v\r\n" * (len(sent) < 99)).decode()
    assert replies.startswith(f"-ERR Protocol error: {cause}\r\n" if cause else "-ERR wrong number")
    assert (replies.count("\n"), stores.open().get("k")) == (1, None)


def test_a_socket_replaces_only_one_that_was_abandoned(tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    path.write_text("mine")
    with pytest.raises(InputError, match="is in use"), unix_listener(path):
        pass
    assert path.read_text() == "mine"
    path.unlink()
    with socket.socket(socket.AF_UNIX) as abandoned:
        abandoned.bind(str(path))
    with unix_listener(path):
        assert path.stat().st_mode & 0o777 == 0o600
        with pytest.raises(InputError, match="is in use"), unix_listener(path):
            pass
    assert not path.exists()


@contextmanager
def gateway(cluster, *arguments):
    """Yields its process, and where it listens."""
    command = [*HIRE, "redis", *arguments, "--state", cluster.state.folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


def check_transactions_are_isolated(client):
    done, seen = threading.Event(), set()

    def transfer(_):
        for _ in range(10):
            client.pipeline().decr("from").incr("to").execute()
        done.set()

    with ThreadPoolExecutor(3) as pool:
        transfers = pool.map(transfer, range(3))
        while not done.is_set():
            seen.add(sum(int(number or 0) for number in client.mget("from", "to")))
        list(transfers)
    assert (seen, client.get("to")) == ({0}, b"30")


@pytest.mark.redis
def test_redis_own_clients_use_a_cache_and_a_coordinator_until_the_cluster_ends():
    def output(*command):
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)

    with live_cluster("triangle", switch="builtin", net="local") as cluster:
        cluster.submit(one("c", "cache", {"netcache": {}}))
        cluster.submit(one("l", "coordinator", {"netchain": {}}))
        cluster.submit(one("s", "aggregator", {"sharp": {}}))
        refusal = hire("redis", "s/x", "--port", 0, "--state", cluster.state.folder, status=2)
        assert "s/x holds no keys" in refusal.stderr
        with (
            gateway(cluster, "c/x", "--host", "h2", "--socket", cluster.state.folder / "r") as (first, path),
            gateway(cluster, "l/x", "--port", "0") as (second, address),
            redis.Redis(unix_socket_path=path) as cache,
            redis.Redis(*address.split(":"), protocol=2) as locks,
        ):
            assert output("redis-cli", "-s", path, "set", "k", "x" * 128, "ex", "900").stdout == "OK\n"
            with cluster.open("c/x") as native:
                hits = native.server_traffic()
                assert (cache.get("k"), native.get("k"), native.server_traffic()) == (b"x" * 128,) * 2 + (
                    hits,
                )
            tests = "ping_inline,ping_mbulk,set,get,incr,mset"
            run = output(
                "redis-benchmark", "-s", path, "-t", tests, *shlex.split("-n 24 -c 4 -P 2 -d 200 --csv")
            )
            assert (len(run.stdout.splitlines()), run.stderr) == (7, "")
            assert int(cache.get("counter:__rand_int__")) >= 24
            check_transactions_are_isolated(cache)

            assert [locks.set("lock", name, nx=True, ex=900) for name in "ab"] == [True, None]
            with pytest.raises(redis.ResponseError, match="at most 128 bytes, not 129"):
                locks.set("lock", "x" * 129)
            cluster.cancel("l")
            with pytest.raises(redis.ResponseError, match="l/x is no longer running"):
                locks.get("lock")
            cluster.testbed.stop()
            assert [first.wait(60), second.wait(60)] == [0, 0]
