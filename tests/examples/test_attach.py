"""examples/attach, against switches that the test starts: in the clear, and behind TLS."""

import asyncio
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
import yaml
from live import EXAMPLES, SWITCHES, hire, hire_json, one

import hire as package
from hire.p4src.wire import Op, Packet
from hire.testbed.network.frames import Datagram, from_frame, to_frame

BRIDGE = EXAMPLES / "testing/bridge.json", EXAMPLES / "testing/bridge.p4info.txtpb"


@contextmanager
def tls_in_front_of(address, folder):
    """A loopback port that demands a client certificate, and passes everything on to a Unix socket."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "cert.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    context.set_alpn_protocols(["h2"])

    async def pump(reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        inner = await asyncio.open_unix_connection(address.removeprefix("unix:"))
        await asyncio.gather(pump(reader, inner[1]), pump(inner[0], writer))

    async def serve():
        async with await asyncio.start_server(relay, sock=listener, ssl=context):
            await asyncio.to_thread(done.wait)

    listener, done = socket.create_server(("127.0.0.1", 0)), threading.Event()
    port = listener.getsockname()[1]
    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        done.set()
        thread.join()


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")
@pytest.mark.parametrize("kind", SWITCHES)
def test_attach_takes_over_switches_that_ran_another_program(kind):
    description = yaml.safe_load((EXAMPLES / "attach/network.yaml").read_text())
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        certify = (
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=s2 -days 2"
        )
        subprocess.run(certify.split(), cwd=folder, check=True, capture_output=True)
        s1, s2 = (stack.enter_context(package.bare_switch(*BRIDGE, kind)) for _ in range(2))
        description["switches"]["s1"] |= {"address": s1.address}
        description["switches"]["s2"] |= {
            "address": stack.enter_context(tls_in_front_of(s2.address, folder)),
            "device-id": 1,
            "tls": {"ca": "cert.pem", "cert": "cert.pem", "key": "key.pem", "name": "s2"},
        }
        (folder / "network.yaml").write_text(yaml.safe_dump(description))
        state = ["--state", folder / "state"]
        hire("up", "--detach", "--attach", folder / "network.yaml", *state)
        stack.callback(hire, "down", *state)

        cluster = package.connect(folder / "state")
        assert all(switch["entries_written"] for switch in hire_json("status", *state)["switches"].values())
        assert "no host agent" in cluster.submit(one("cache", "cache", {"netcache": {}}))["reason"]
        assert cluster.submit(one("locks", "coordinator", {"netchain": {"ft": 0}}))["live"]
        binding = yaml.safe_load((folder / "state/bindings/locks@x.json").read_text())
        ((ip, port),) = binding["switches"]
        switch, host = {"10.128.0.1": (s1, 1), "10.128.0.2": (s2, 2)}[ip]
        mac, get = (
            bytes([2, 0, 0, 0, 0, host]),
            Packet(Op.GET, binding["instance"], binding["token"], request=5),
        )
        switch.send(
            1, to_frame(mac, Datagram(bytes([10, 0, 0, host]), 999, socket.inet_aton(ip), port, get.pack()))
        )
        reply = from_frame(mac, switch.expect(1, lambda frame: frame[:6] == mac))
        assert Packet.unpack(reply.payload).request == 5
