"""A switch under test, as its user sees it."""

import asyncio
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import finsy
import pytest
from finsy.proto import p4i
from google.protobuf import json_format, text_format
from live import SWITCHES
from scapy.layers.inet import ICMP, IP
from scapy.layers.l2 import Ether

import hire

PROGRAMS = Path(__file__).with_name("programs")
ROUTER, JSON, P4INFO = (PROGRAMS / f"router.{ending}" for ending in ("p4", "json", "p4info.txtpb"))
REDIRECTING = PROGRAMS.parent / "builtin/programs/redirecting.json"
NEXT_HOP = "02:00:00:00:00:02"
on_both = pytest.mark.parametrize("kind", SWITCHES)


def ping(mac="02:00:00:00:00:09", **fields):
    return (
        Ether(src="02:00:00:00:00:01", dst=mac)
        / IP(**{"src": "10.0.1.1", "dst": "10.0.2.2"} | fields)
        / ICMP()
    )


ROUTED = ping(NEXT_HOP, ttl=63)


@pytest.fixture
def router(p4_switch):
    def start(kind="builtin", **options):
        switch = p4_switch(ROUTER, kind=kind, **options)
        switch.insert("routes", {"dst": "10.0.2.0/24"}, "forward", {"mac": NEXT_HOP, "port": 2})
        return switch

    return start


def failure(switch, *expected):
    switch.counter("arrivals")  # waits for BMv2
    with pytest.raises(AssertionError) as failed:
        switch.expect(*expected, timeout=0)
    return str(failed.value)


class TestEntries:
    @on_both
    def test_entries_are_changed_and_read_by_name(self, router, kind):
        switch = router(kind)
        switch.send(1, ping())
        switch.expect(2, ROUTED)
        [entry] = switch.entries("routes")
        params = {"mac": 0x020000000002, "port": 2}
        assert entry == hire.TableEntry(
            "Route.routes", {"hdr.ipv4.dst": (0x0A000200, 24)}, "Route.forward", params
        )
        assert entry.counter == switch.counter("arrivals", 1) == (1, 42)
        assert [cell.packets for cell in switch.counter("arrivals")] == [0, 1, 0, 0]

        switch.write(hire.MulticastGroup(5, [3, (4, 1)]))
        switch.modify("routes", [["10.0.2.9", 24]], "flood", [5])
        switch.send(1, ping())
        assert sorted(switch.collect()) == [(3, bytes(ping())), (4, bytes(ping()))]

        switch.delete("routes", entry.match)
        switch.set_default("routes", "forward", [NEXT_HOP, "0x7"])
        switch.send(1, ping())
        assert switch.collect() == [(7, bytes(ROUTED))]

    @on_both
    def test_keys_that_end_alike_and_every_match_kind(self, router, kind):
        switch = router(kind)
        match = {"ethernet.dst": NEXT_HOP, "ipv4.dst": "10.9.9.9&&&255.0.0.0", "ttl": "0->9", "tos": 4}
        switch.insert("acl", match, "drop", priority=3)
        [entry] = switch.entries("acl")
        assert list(entry.match.values()) == [(0x020000000002, 2**48 - 1), (10 << 24, 255 << 24), (0, 9), 4]
        for frame in ping(ttl=10, tos=4), ping(ttl=11, tos=4), ping(ttl=10):
            switch.send(1, frame)
        assert [(Ether(frame).ttl, Ether(frame).tos) for _, frame in switch.collect()] == [(10, 4), (9, 0)]

    def test_an_entry_that_does_not_fit_is_refused_in_words(self, router):
        switch = router()
        for arguments, message in [
            (("route", [1], "drop"), "did you mean 'routes'"),
            (("acl", {"dst": 1}, "drop", (), 1), "could be hdr.ethernet.dst or hdr.ipv4.dst"),
            (("acl", {"ttl": 1}, "drop"), "needs a priority"),
            (("acl", {"tos": (1, 2)}, "drop", (), 1), "no value for the optional field"),
            (("routes", ["10.0.0.0/33"], "drop"), "from 0 to 32, not 33"),
            (("routes", ["10.0.0"], "drop"), "takes a number or an address, not '10.0.0'"),
            (("routes", "10.0.0.1", "drop"), "give a dict, or a list"),
            (("routes", [1], "forward", {"port": 1}), "needs the parameter mac"),
            (("routes", [1], "forward", [1, 512]), "512 does not fit the 9 bits of port"),
        ]:
            with pytest.raises(hire.InputError, match=message):
                switch.insert(*arguments)
        with pytest.raises(hire.InputError):
            switch.write(hire.TableEntry("routes", [1], "drop"), hire.TableEntry("routes", [2], "fly"))
        assert len(switch.entries("routes")) == 1

    @on_both
    def test_the_switchs_refusals_have_their_codes(self, router, kind):
        switch = router(kind)
        for table, key, code in ("routes", "10.0.2.0/24", "ALREADY_EXISTS"), ("unreachable", 1, "UNKNOWN"):
            with pytest.raises(hire.P4RuntimeError, match=f"would not insert {table}") as refused:
                switch.insert(table, [key], "drop")
            assert refused.value.code == code


class TestClients:
    @on_both
    def test_a_controller_keeps_its_entries_and_stays_primary(self, p4_switch, kind):
        switch = p4_switch(kind=kind, device_id=0, grpc_port=0)
        switch.expect_nothing()
        assert switch.address.startswith("127.0.0.1:")
        files = {"p4info": REDIRECTING.with_suffix(".p4info.txtpb"), "p4blob": REDIRECTING}

        async def control():
            async with finsy.Switch("s", switch.address, finsy.SwitchOptions(device_id=0, **files)) as client:
                changes = []
                client.ee.add_listener(finsy.SwitchEvent.BECOME_BACKUP, changes.append)
                await client.insert([finsy.P4MulticastGroupEntry(1, replicas=[2])])
                switch.write(+finsy.P4MulticastGroupEntry(2, replicas=[3]))
                groups = switch.read(finsy.P4MulticastGroupEntry())
                await client.insert([finsy.P4MulticastGroupEntry(3, replicas=[4])])
                return sorted(group.multicast_group_id for group in groups), changes

        assert asyncio.run(control()) == ([1, 2], [])
        assert len(switch.read(finsy.P4MulticastGroupEntry())) == 3

    @on_both
    def test_finsys_errors_and_packet_outs(self, p4_switch, kind):
        switch = p4_switch(REDIRECTING, kind=kind)
        with pytest.raises(finsy.P4ClientError) as refused:
            switch.write([+finsy.P4MulticastGroupEntry(1), -finsy.P4MulticastGroupEntry(2)])
        assert refused.value.is_not_found_only and list(refused.value.details) == [1]
        switch.write(finsy.P4PacketOut(bytes(5), tag=9, port=4))
        assert switch.expect(4)[4] == 9

    @on_both
    def test_finsys_objects_with_keys_that_end_alike_and_a_removed_table(self, router, kind):
        switch = router(kind)
        match = finsy.P4TableMatch({"hdr.ipv4.dst": "10.0.2.2", "hdr_ethernet_dst": NEXT_HOP})
        switch.write(+finsy.P4TableEntry("acl", match=match, action=finsy.P4TableAction("drop"), priority=1))
        switch.send(1, ping())
        switch.expect_nothing()
        assert switch.read(finsy.P4TableEntry("acl"))[0].match["hdr_ipv4_dst"] == (0x0A000202, 2**32 - 1)
        with pytest.raises(finsy.P4ClientError, match="UNKNOWN"):
            switch.read(finsy.P4TableEntry())

    def test_a_port_that_is_taken_is_named(self):
        with socket.create_server(("127.0.0.1", 0)) as taken:
            port = taken.getsockname()[1]
            with pytest.raises(hire.HireError, match=f"{port}: Address already in use"):
                hire.bare_switch(ROUTER, grpc_port=port).__enter__()

    def test_one_thread_can_wait_for_what_another_sends(self, router):
        switch = router()
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(switch.expect, 2)
            switch.send(1, ping())
            assert waiting.result() == bytes(ROUTED)


class TestFiles:
    @pytest.mark.parametrize("form", ["binary", "json", "newer", "windows"])
    def test_each_form_of_p4info_loads(self, p4_switch, tmp_path, form):
        text = P4INFO.read_text()
        message = text_format.Parse(text, p4i.P4Info())
        (tmp_path / "info").write_bytes(
            {
                "binary": message.SerializeToString(),
                "json": json_format.MessageToJson(message).encode(),
                "newer": text.replace("size: 1024", "size: 1024 later { field: true }").encode(),
                "windows": text.replace("\n", "\r\n").encode("utf-8-sig"),
            }[form]
        )
        switch = p4_switch(JSON, tmp_path / "info")
        assert switch.entries("routes") == []
        assert ('"later"' in switch.log()) == (form == "newer")

    def test_a_wrong_file_is_named(self, p4_switch, tmp_path):
        (tmp_path / "empty").write_text("\n")
        for files, message in [
            ((JSON, tmp_path / "empty"), "empty is empty"),
            ((JSON, tmp_path / "absent"), "absent: No such file"),
            ((P4INFO, JSON), "router.json is not a P4Info"),
            ((JSON, ROUTER), "router.p4 is not a P4Info"),
            ((ROUTER, P4INFO), "router.p4 with .* not p4c's JSON"),
            ((REDIRECTING, P4INFO), "redirecting.json with .* the device config lacks"),
        ]:
            with pytest.raises(hire.InputError, match=message):
                p4_switch(*files)
        with pytest.raises(hire.InputError, match="did you mean 'grpc_port'"):
            p4_switch(ROUTER, grpcport=1)


class TestSeeingInside:
    @on_both
    def test_a_trace_tells_the_way_and_changes_nothing(self, router, kind):
        switch = router(kind)
        switch.write(hire.CloneSession(7, [3]))
        trace = switch.trace(ping(proto=2))
        assert trace.states == ["start", "ipv4"]
        routes, acl = trace.lookups
        assert routes[:4] == (
            "Route.routes",
            {"hdr.ipv4.dst": 0x0A000202},
            True,
            {"hdr.ipv4.dst": (0x0A000200, 24)},
        )
        assert (routes.action, routes.params["port"], acl.hit) == ("Route.forward", 2, False)
        for line in "entry hdr.ipv4.dst=10.0.2.0/24", "ipv4.ttl = 63  (was 64)", "egress to port 3 (a clone)":
            assert line in str(trace)
        assert switch.counter("arrivals", 1) == (0, 0)
        switch.expect_nothing()
        switch.send(1, ping(proto=2))
        assert sorted(switch.collect()) == sorted(trace.sent) and len(trace.sent) == 2

        assert "error.PacketTooShort" in str(switch.trace(bytes(ping())[:20]))
        assert re.search(
            r"(?s)miss\s+default action Route.drop.*dropped$", str(switch.trace(ping(dst="1.1.1.1")))
        )

    @on_both
    def test_a_failed_expect_shows_the_fields_and_the_trace(self, router, kind):
        switch = router(kind)
        switch.send(1, ping())
        by_scapy = failure(switch, 2, ping(NEXT_HOP))
        assert re.search(r"IP.ttl +64 +63", by_scapy) and "Ether.dst" not in by_scapy
        assert "action Route.forward(mac=02:00:00:00:00:02, port=2)" in by_scapy
        by_program = failure(switch, 2, bytes(ping(ttl=63)) + b"!")
        assert re.search(
            f"ethernet.dst +02:00:00:00:00:09 +{NEXT_HOP}\n  payload, from byte 8 +21", by_program
        )
        assert "it came out of port 2" in failure(switch, 3, ROUTED)
        with pytest.raises(AssertionError, match=r"(?s)out of port 2, 42 bytes.*Route.routes"):
            switch.expect_nothing()
        switch.send(1, ping(dst="1.1.1.1"))
        assert re.search(r"(?s)nor did any other.*1.1.1.1\): miss.*dropped", failure(switch, 2))

    def test_registers_and_the_trace_of_what_did_happen(self, router):
        switch = router()
        switch.set_register("seen", 3, 40)
        for port in 1, 3, 9:
            switch.send(port, ping())
        assert (switch.register("seen"), switch.register("seen", 0)) == ({1: 1, 3: 41}, 0)
        assert "seen[3] becomes 42" in str(switch.trace(ping(), port=3))
        assert switch.register("seen", 3) == 41
        with pytest.raises(AssertionError, match=r"seen\[9\] is beyond its 4 cells"):
            switch.expect_nothing()
        with pytest.raises(hire.InputError, match="from 0 to 3, not 4"):
            switch.register("seen", 4)

    def test_without_tracing_only_a_trace_that_is_asked_for_is_made(self, router):
        switch = router(tracing=False)
        switch.send(1, ping())
        assert "parser" not in failure(switch, 3)
        assert switch.trace(ping()).sent == switch.collect()

    @on_both
    @pytest.mark.parametrize(("level", "printed"), [("info", 1), ("warn", 0)])
    def test_log_msg_prints(self, router, kind, level, printed, capsys):
        switch = router(kind, log_level=level)
        switch.send(3, ping())
        switch.collect()
        switch.collect()
        assert capsys.readouterr().out.count("ICMP from port 3") == switch.log().count("ICMP from") == printed


USERS_TESTS = """
import sys
from google.protobuf import descriptor_pb2, descriptor_pool

for name in "google/rpc/status.proto", "p4/v1/p4runtime.proto":  # as another client's modules do
    descriptor_pool.Default().Add(descriptor_pb2.FileDescriptorProto(name=name))

def test_unroutable(p4_switch):
    switch = p4_switch(ROUTER)
    switch.send(1, bytes(14))
    switch.trace(FRAME)

def test_routed(p4_switch):
    switch = p4_switch(ROUTER)
    switch.insert("routes", {}, "forward", [1, 2])
    switch.send(1, FRAME)
    switch.expect(2)
    assert not {"finsy", "grpc"} & set(sys.modules)
"""


def test_coverage_beside_another_clients_protobuf_modules(tmp_path):
    (tmp_path / "test_it.py").write_text(f"ROUTER, FRAME = {str(ROUTER), bytes(ping())}\n{USERS_TESTS}")
    command = [sys.executable, "-m", "pytest", "--p4-coverage"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    assert "router.p4: 2/2 parser states, 2/4 table hits and misses, 2/5 actions, 4/7 branches" in done.stdout
    assert re.findall(r"not reached: router.p4:\d+: (.*)", done.stdout) == [
        "if (ipv4.ttl > 0x00) in Route.forward: false",
        "table Route.routes: a miss",
        "table Route.routes: action Route.flood",
        "table Route.routes: action Route.drop",
        "table Route.acl: a hit",
        "table Route.acl: action Route.drop",
        "switch_0: case 2",
        "switch_0: case 3",
    ]
