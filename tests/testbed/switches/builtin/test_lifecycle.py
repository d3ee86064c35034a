"""Starting and stopping switches of both kinds."""

import asyncio
import os
import socket
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from p4_bench import Compiled, bench, on_both, run_on

from hire.testbed.setups import BMV2
from hire.testbed.switches.bmv2 import Bmv2Error, Bmv2Target
from hire.testbed.switches.builtin import BuiltinTarget


@pytest.fixture
def folder():
    """Short enough to hold a Unix socket."""
    with TemporaryDirectory() as name:
        yield Path(name)


def new_switch(kind, folder, name="s"):
    options = {"device_id": 1, "cpu_port": None, "transmit": lambda port, frame: None}
    if kind == "bmv2":
        return Bmv2Target(f"unix:{folder / name}", log=folder / "log", **options)
    return BuiltinTarget(f"unix:{folder / name}", **options)


async def enter_and_leave(switch):
    async with switch:
        pass


def install_stand_in(folder, monkeypatch, usage, script):
    binary = folder / BMV2
    binary.write_text(f'#!/bin/sh\nif [ "$1" = --help ]; then echo {usage}; exit; fi\n{script}\n')
    binary.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


@on_both
def test_switches_start_together_and_leave_nothing_behind(kind, folder):
    async def main():
        async with AsyncExitStack() as stack:
            switches = [new_switch(kind, folder, f"s{n}") for n in range(5)]
            await asyncio.gather(*map(stack.enter_async_context, switches))
            assert all((folder / f"s{n}").is_socket() for n in range(5))
        return switches

    for switch in asyncio.run(main()):
        assert kind == "builtin" or not Path(f"/proc/{switch.pid}").exists()
    assert not any(path.is_socket() for path in folder.iterdir())


@on_both
def test_a_dead_socket_is_replaced_and_a_live_one_is_not(kind, folder):
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(folder / "s"))
        other.listen()
        with pytest.raises(OSError, match="already listening"):
            asyncio.run(enter_and_leave(new_switch(kind, folder)))
    asyncio.run(enter_and_leave(new_switch(kind, folder)))
    assert not (folder / "s").exists()


@on_both
def test_stopping_ends_a_clients_stream(kind):
    async def main():
        async with bench(kind, Compiled("arithmetic")) as client:
            await client.switch.__aexit__(None, None, None)
            return (await client.stream.code()).name

    assert asyncio.run(main()) == "UNAVAILABLE"


@on_both
def test_a_frame_sent_straight_after_the_first_push_is_forwarded(kind):
    async def scenario(client):
        await client.push(Compiled("arithmetic").config())
        return await client.exchange([(1, bytes(22))])

    [(port, _)], _ = run_on(kind, None, scenario)
    assert port == 3


def test_only_unix_addresses_are_taken():
    switch = BuiltinTarget("localhost:9559", device_id=1, cpu_port=None, transmit=print)
    with pytest.raises(ValueError, match="unix:PATH"):
        asyncio.run(enter_and_leave(switch))


def test_a_missing_bmv2_is_named(folder, monkeypatch):
    monkeypatch.setenv("PATH", str(folder))
    with pytest.raises(Bmv2Error, match="not on PATH"):
        asyncio.run(enter_and_leave(new_switch("bmv2", folder)))


def test_a_bmv2_that_dies_at_start_shows_the_end_of_its_log(folder, monkeypatch):
    install_stand_in(folder, monkeypatch, "usage", 'echo "$@"; echo no such device; exit 3')
    switch = Bmv2Target(
        f"unix:{folder}/s", device_id=7, cpu_port=255, log=folder / "log", interfaces={1: "lo"}
    )
    with pytest.raises(
        Bmv2Error, match=r"(?s)status 3.*--device-id 7.*-i 1@lo.*--cpu-port 255.*no such device"
    ):
        asyncio.run(enter_and_leave(switch))


def test_a_missing_interface_is_named(folder, monkeypatch):
    install_stand_in(folder, monkeypatch, "usage", "exit")
    switch = Bmv2Target(
        f"unix:{folder}/s", device_id=1, cpu_port=None, log=folder / "log", interfaces={2: "absent"}
    )
    with pytest.raises(Bmv2Error, match="no interface 'absent' for port 2"):
        asyncio.run(enter_and_leave(switch))


def test_a_cancelled_start_ends_the_process(folder, monkeypatch):
    install_stand_in(folder, monkeypatch, "usage", "exec sleep 30")
    switch = new_switch("bmv2", folder)
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(enter_and_leave(switch), 0.2))
    with pytest.raises(ProcessLookupError):
        os.kill(switch.pid, 0)


def test_a_bmv2_with_thrift_is_isolated_or_refused(folder, monkeypatch):
    install_stand_in(folder, monkeypatch, "--thrift-port", 'echo "$@"; readlink /proc/self/ns/net')
    with pytest.raises(Bmv2Error) as failure:
        asyncio.run(enter_and_leave(new_switch("bmv2", folder)))
    if "cannot isolate it" in str(failure.value):
        assert not (folder / "log").exists()
    else:
        arguments, namespace = (folder / "log").read_text().splitlines()
        assert "--thrift-port 0 " in arguments
        assert namespace != str(Path("/proc/self/ns/net").readlink())
