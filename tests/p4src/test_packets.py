"""The resident program, packet by packet, on both switches."""

import random
import struct
import zlib

import pytest
from live import SWITCHES
from rig import CLIENT, SWITCH, Sent, rig_on, server, text, worker

from hire.controlplane.lifecycle.wiring import Gate
from hire.hosts.snapshot import Snapshot
from hire.p4src.program import PAGE_RECORDS, SIZES
from hire.p4src.tables import Action, Key
from hire.p4src.wire import ETHERTYPE_MAINTENANCE, INC_PORT, NO_VERSION, RECORD, Op, Packet, Status
from hire.services.aggregation.numbers import CHECKSUM, MARKS, PAIR_VALUE
from hire.services.cache.driver import PINS
from hire.services.cache.server import CacheStore

SPINE = ("10.128.0.2", INC_PORT)
LANES = struct.Struct("!4i")
KEY, OTHER = text(b"key"), text(b"other")


@pytest.fixture(scope="module", params=SWITCHES)
def _rig(request):
    with rig_on(request.param) as rig:
        yield rig


@pytest.fixture
def rig(_rig):
    _rig.hold({})
    return _rig


def only(outputs, address):
    ((to, packet),) = outputs
    assert to == address
    return packet


def write(content, version=0, request=1, **fields):
    fields = {"key": KEY} | fields
    return Packet(
        Op.PUT_IF, request=request, version=version, size=len(content), value=text(content), **fields
    )


def read(send, key=KEY, slot=0):
    return only(send(Packet(Op.GET, key=key, slot=slot)), CLIENT)


def answer(asked, op, version, content):
    return asked._replace(op=op, version=version, size=len(content), value=text(content))


class TestAdmission:
    def test_a_wrong_token_or_another_tenants_is_dropped_and_counted(self, rig):
        first, second = rig.add("netchain").instance, rig.add("netchain", pages=(1,)).instance
        before = rig.drops()
        for token in (0, first.token ^ 1 << 63, second.token):
            assert rig.exchange(rig.frame(Packet(Op.GET, first.id, token))) == []
        assert rig.drops() == [before[0], before[1] + 3, before[2]]

    @pytest.mark.parametrize("gate", [Gate.NOTHING, Gate.CONTROLLER])
    def test_an_instance_that_is_not_open_takes_no_traffic(self, rig, gate):
        assert rig.add("netchain", gate=gate)(Packet(Op.GET)) == []

    def test_an_operation_outside_the_services_context_is_refused(self, rig):
        send = rig.add("netchain")
        for op in (Op.CONTRIBUTE, Op.REPLY, Op.DUMP, Op.RESET, 255):
            assert send(Packet(op)) == []
        assert rig.counted("fates", send.instance) == {"refused": 5}

    def test_a_host_cannot_forge_maintenance_even_with_the_token(self, rig):
        send = rig.add("netchain")
        send(write(b"kept"))
        body = Packet(Op.RESET, send.instance.id, send.instance.token).pack() + bytes(4 + RECORD.size)
        frame = bytes(12) + ETHERTYPE_MAINTENANCE + body
        assert rig.exchange(frame, bytes(2) + frame) == []
        assert read(send).content == b"kept"

    def test_every_truncation_and_corruption_is_dropped_and_counted(self, rig):
        instance = rig.add("netchain").instance
        good = Packet(Op.GET, instance.id, instance.token)
        frame = rig.frame(good)
        bad = [frame[:length] for length in range(14, len(frame))]
        bad += [rig.frame(good.pack()[:40]), rig.frame(good.pack() + b"x"), rig.frame(good._replace(size=17))]
        bad.append(frame[:24] + bytes([frame[24] ^ 1]) + frame[25:])
        before = rig.drops()[0]
        assert rig.exchange(*bad) == []
        assert rig.drops()[0] - before == len(bad)
        assert len(rig.exchange(frame)) == 1


class TestMemory:
    def test_slots_map_through_scattered_pages_and_stop_at_the_last(self, rig):
        neighbour = rig.add("netchain", pages=(4, 6))
        send = rig.add("netchain", pages=(7, 3, 5))
        slots = range(3 * PAGE_RECORDS - 1)
        own = send.instance
        rig_frames = [
            rig.frame(write(b"%d" % s, slot=s)._replace(instance=own.id, token=own.token)) for s in slots
        ]
        assert sum(len(rig.exchange(*rig_frames[i : i + 32])) for i in slots[::32]) == len(slots)
        for slot in (0, PAGE_RECORDS - 2, PAGE_RECORDS - 1, PAGE_RECORDS, slots[-1]):
            assert read(send, slot=slot).content == b"%d" % slot
            assert read(neighbour, slot=slot % (2 * PAGE_RECORDS - 1)).version == 0
        for slot in (len(slots), 2**32 - 1, 2**31):
            assert send(write(b"outside", slot=slot)) == []

    def test_a_new_owner_sees_nothing_of_the_last(self, rig):
        rig.add("netchain", pages=(9,))(write(b"secret", slot=5))
        rig.hold({})
        reply = read(rig.add("netchain", pages=(9,)), slot=5)
        assert (reply.status, reply.version, reply.value) == (Status.OK, 0, bytes(16))


class TestCache:
    def miss(self, send, key=KEY):
        return only(send(Packet(Op.GET, key=key)), server(0))

    def test_a_reply_fills_the_slot_and_a_write_invalidates_it(self, rig):
        send = rig.add("netcache", servers=1)
        assert only(send(answer(self.miss(send), Op.FETCHED, 1, b"old"), server(0)), CLIENT).content == b"old"
        assert read(send).content == b"old"
        forwarded = only(send(write(b"new")._replace(op=Op.PUT)), server(0))
        self.miss(send)
        only(send(answer(forwarded, Op.STORED, 2, b"new"), server(0)), CLIENT)
        assert read(send).content == b"new"

    @pytest.mark.parametrize("evicted_between", [False, True])
    def test_a_late_reply_cannot_revive_an_old_value(self, rig, evicted_between):
        send = rig.add("netcache", servers=1)
        late = answer(self.miss(send), Op.FETCHED, 1, b"old")
        send(answer(only(send(write(b"new")), server(0)), Op.STORED, 2, b"new"), server(0))
        if evicted_between:
            send(answer(self.miss(send, OTHER), Op.FETCHED, 1, b"other"), server(0))
        send(late, server(0))
        if evicted_between:
            self.miss(send)
        else:
            assert read(send).content == b"new"

    @pytest.mark.parametrize("service", ["netcache", "distcache", "incbricks"])
    def test_once_a_read_has_shown_a_write_whose_reply_is_lost_no_late_reply_undoes_it(self, rig, service):
        send = rig.add(service, servers=1)
        store = CacheStore(rig.binding(send.instance), 0, sent := Sent())
        store.load(Snapshot())

        def ask_store(packet):
            store.handle(only(send(packet), server(0)), SWITCH)
            return sent.pop()

        ask_store(write(b"old"))
        late = ask_store(Packet(Op.GET, key=KEY))
        ask_store(write(b"new", version=1, request=2))
        assert only(send(ask_store(Packet(Op.GET, key=KEY)), server(0)), CLIENT).content == b"new"
        send(ask_store(Packet(Op.GET, key=OTHER)), server(0))
        send(late, server(0))
        self.miss(send)

    def test_each_hit_keeps_two_other_keys_out(self, rig):
        send = rig.add("netcache", servers=1)
        send(answer(self.miss(send), Op.FETCHED, 1, b"hot"), server(0))
        assert [read(send).content for _ in range(2)] == [b"hot"] * 2
        for _ in range(2 * 2 + 1):
            send(answer(self.miss(send, OTHER), Op.FETCHED, 1, b"other"), server(0))
        assert only(send(Packet(Op.GET, key=OTHER)), CLIENT).content == b"other"

    def test_a_pinned_slot_takes_no_other_key(self, rig):
        send = rig.add("netcache", servers=1)
        rig.hold(rig.entries | {Key(PINS, (send.instance.id, 0)): Action("pin", (int.from_bytes(KEY),))})
        for key in (KEY, OTHER):
            send(answer(self.miss(send, key), Op.FETCHED, 1, key.rstrip(b"\0")), server(0))
        assert read(send).content == b"key"
        self.miss(send, OTHER)

    def test_a_distcache_write_passes_both_copies_there_and_back(self, rig):
        send = rig.add("distcache", servers=1, switches=(1, 0))
        send(answer(self.miss(send), Op.FETCHED, 1, b"old"), server(0))
        relayed = only(send(write(b"new", via=33)), SPINE)
        assert relayed.via == 32
        self.miss(send)
        only(send(answer(relayed, Op.STORED, 2, b"new")._replace(via=0), SPINE), CLIENT)
        assert read(send).content == b"new"

    def test_incbricks_computes_on_the_cached_number(self, rig):
        send = rig.add("incbricks", servers=1)
        stored = answer(self.miss(send), Op.FETCHED, 7, (40).to_bytes(8))
        send(stored, server(0))
        added = only(send(Packet(Op.ADD, key=KEY, value=text((2).to_bytes(8)))), server(0))
        assert (added.op, added.version, added.content) == (Op.PUT_IF, 7, (42).to_bytes(8))
        for expected, version in ((40, 7), (41, NO_VERSION)):
            send(stored, server(0))
            swap = Packet(Op.SWAP, key=KEY, value=(9).to_bytes(8) + expected.to_bytes(8))
            assert only(send(swap), server(0)).version == version


class TestChain:
    def test_the_head_numbers_a_write_and_passes_it_on(self, rig):
        head = rig.add("netchain", switches=(1, 0))
        passed = only(head(write(b"one")), SPINE)
        assert (passed.op, passed.version, passed.origin) == (Op.REPLICATE, 1, CLIENT)
        repeat, rival = only(head(write(b"one")), SPINE), only(head(write(b"two", request=2)), SPINE)
        assert (repeat.status, repeat.version) == (Status.OK, 1)
        assert (rival.status, rival.content) == (Status.CONFLICT, b"one")
        assert only(head(write(b"x", key=OTHER, request=3)), SPINE).status == Status.OCCUPIED

    def test_a_takeover_holds_only_if_neither_the_slot_nor_the_count_of_takeovers_has_changed(self, rig):
        head = rig.add("netchain", switches=(1, 0))
        for slot in (0, 1):
            head(write(b"dead", slot=slot))

        def take_over(slot, version, count):
            taking = write(b"x", key=OTHER, request=2, slot=slot, version=version, stamp=count, flags=1)
            reply = only(head(taking), SPINE)
            return reply.status, reply.stamp

        assert take_over(0, version=2, count=0) == (Status.OCCUPIED, 0)
        assert [take_over(0, version=1, count=0) for _ in range(2)] == [(Status.OK, 1)] * 2
        assert take_over(1, version=1, count=0) == (Status.OCCUPIED, 1)

    def test_the_tail_refuses_a_write_that_arrives_late_or_skips_the_head(self, rig):
        tail = rig.add("netchain", switches=(0, 1))
        replicate = write(b"two", version=2, origin=CLIENT)._replace(op=Op.REPLICATE)
        only(tail(replicate, SPINE), CLIENT)
        assert tail(answer(replicate, Op.REPLICATE, 1, b"one"), SPINE) == []
        assert tail(write(b"three", version=2)) == []
        assert read(tail).content == b"two"


class TestSteering:
    def test_harmonia_spreads_clean_reads_and_sends_dirty_ones_to_the_primary(self, rig):
        send = rig.add("harmonia", servers=3)

        def readers(slot):
            return sorted(send(Packet(Op.GET, slot=slot))[0][0] for _ in range(3))

        everyone = [server(0), server(1), server(2)]
        assert readers(0) == everyone
        first, second = (only(send(write(b"x")), server(0)) for _ in range(2))
        assert (readers(0), readers(1)) == ([server(0)] * 3, everyone)
        send(first._replace(op=Op.STORED), server(0))
        assert readers(0) == [server(0)] * 3
        send(second._replace(op=Op.STORED), server(0))
        assert readers(0) == everyone

    def test_r2p2_never_exceeds_the_bound_and_passes_a_stalled_server_by(self, rig):
        send = rig.add("r2p2", servers=4, bound=2, recirculation=4000)
        draw, queues, seen, stalled = random.Random(1), [0] * 4, [0] * 4, 2
        for _ in range(60):
            ((address, packet),) = send(Packet(Op.CALL))
            if address == CLIENT:
                assert (packet.status, queues) == (Status.BUSY, [2] * 4)
            else:
                chosen = address[1] - server(0)[1]
                assert queues[chosen] == min(queues) < 2
                queues[chosen], seen[chosen] = queues[chosen] + 1, packet.version
            if (done := draw.randrange(4)) != stalled and queues[done]:
                queues[done] -= 1
                for _ in range(draw.choice([1, 2])):
                    assert send(Packet(Op.CREDIT, member=done, version=seen[done], stamp=queues[done])) == []
        assert seen[stalled] == 2
        assert sum(seen) > 30

    def test_a_waiting_request_recirculates_a_bounded_number_of_times(self, rig):
        send = rig.add("r2p2", servers=1, bound=1, recirculation=4000)
        only(send(Packet(Op.CALL)), server(0))
        assert only(send(Packet(Op.CALL)), CLIENT).status == Status.BUSY
        assert rig.counted("passes", send.instance) == {1: SIZES["MAX_PASSES"], 0: 1}

    def test_recirculation_is_metered_at_the_instances_share(self, rig):
        send = rig.add("r2p2", servers=1, bound=1)
        share = Key("shares", (send.instance.id,))
        rig.hold(rig.entries | {share: Action("charge", (1, 10))})
        send(Packet(Op.CALL))
        assert [only(send(Packet(Op.CALL)), CLIENT).status for _ in range(3)] == [Status.BUSY] * 3
        passes = rig.counted("passes", send.instance)
        assert passes[0] == 3
        assert 10 <= passes[1] < SIZES["MAX_PASSES"]


class TestGather:
    def contribution(self, member, numbers, version=1):
        return Packet(Op.CONTRIBUTE, member=member, version=version, value=LANES.pack(*numbers))

    def test_sharp_sums_once_and_keeps_the_result(self, rig):
        send = rig.add("sharp", workers=3)
        for member in (0, 0, 1, 0, 7):
            assert send(self.contribution(member, (1, -2, 2**29, member))) == []
        results = send(self.contribution(2, (1, -2, 2**29, 2)))
        total = LANES.pack(3, -6, 3 * 2**29, 3)
        assert sorted((to, p.op, p.value) for to, p in results) == [
            (worker(i), Op.RESULT, total) for i in range(3)
        ]
        assert only(send(self.contribution(1, (9, 9, 9, 9))), CLIENT).value == total
        assert send(self.contribution(0, (5, 5, 5, 5), version=9)) == []
        assert send(self.contribution(1, (9, 9, 9, 9))) == []

    def test_a_leaf_sends_one_packet_up_and_the_result_down(self, rig):
        leaf = rig.add("sharp", workers=2, switches=(0, 1))
        assert leaf(self.contribution(0, (1, 1, 1, 1))) == []
        up = only(leaf(self.contribution(1, (2, 2, 2, 2))), SPINE)
        assert up.value == LANES.pack(3, 3, 3, 3)
        assert sorted(to for to, _ in leaf(up._replace(op=Op.RESULT), SPINE)) == [worker(0), worker(1)]
        assert leaf(up._replace(op=Op.RESULT), SPINE) == []

    @pytest.mark.parametrize("length", [128, 1024])
    def test_sharp_sums_payloads_lane_by_lane_and_starts_each_round_afresh(self, rig, length):
        send, draw = rig.add("sharp", workers=2, pages=(3,)), random.Random(length)
        layout = struct.Struct(f"!{length // 4}I")
        for version, slot in ((1, 14), (2, 13), (3, 14)):
            a, b = ([draw.randrange(2**31) for _ in range(length // 4)] for _ in range(2))
            first = Packet(Op.CONTRIBUTE, slot=slot, version=version, payload=layout.pack(*a))
            assert [send(first), send(first)] == [[], []]
            results = send(first._replace(member=1, payload=layout.pack(*b)))
            total = layout.pack(*map(int.__add__, a, b))
            assert [p.payload for _, p in results] == [total, total]
            assert only(send(first), CLIENT).payload == total
            assert only(send(first._replace(payload=b"")), CLIENT).payload == b""
            assert only(send(Packet(Op.PEEK)), CLIENT).version == version
        assert send(Packet(Op.PEEK, slot=15)) == [], "a page holds the summary and 15 large slots"

    def test_no_packet_gains_a_large_payload(self, rig):
        """That would crash BMv2, and with it every other tenant's instance."""
        send = rig.add("sharp", workers=2)
        assert send(Packet(Op.CONTRIBUTE, version=1, payload=b"n" * 1024)) == []
        results = send(Packet(Op.CONTRIBUTE, member=1, version=1))
        assert [(packet.payload, MARKS.unpack(packet.value)) for _, packet in results] == [
            (b"", (0, 0, 1))
        ] * 2

    def test_a_pages_next_owner_finds_no_payload_in_it(self, rig):
        secret = Packet(Op.CONTRIBUTE, version=1, payload=b"s" * 1024)
        assert rig.add("sharp", workers=2)(secret) == []
        rig.hold({})
        [(_, result)] = rig.add("sharp", workers=1)(secret._replace(payload=bytes(1024)))
        assert result.payload == bytes(1024)

    def mapped(self, member, pairs):
        packets = [
            Packet(Op.PAIR, member=member, version=1, slot=slot, key=text(key), value=PAIR_VALUE.pack(number))
            for key, number, slot in pairs
        ]
        check = CHECKSUM.pack(sum(zlib.crc32(p.key + p.value) for p in packets) % 2**32)
        return [*packets, Packet(Op.END, member=member, version=1, stamp=len(packets), value=check)]

    def test_daiet_sums_by_key_and_passes_a_collision_on(self, rig):
        send = rig.add("daiet", servers=1, workers=2, recirculation=1000)
        packets = self.mapped(0, [(b"a", 1, 0), (b"b", 2, 1)]) + self.mapped(1, [(b"a", 10, 0), (b"c", 5, 1)])
        *pairs, end = [packet for each in packets for _, packet in send(each)]
        assert [(p.key, *PAIR_VALUE.unpack(p.value)) for p in pairs] == [
            (text(b"c"), 5),
            (text(b"b"), 2),
            (text(b"a"), 11),
        ]
        assert (end.op, end.stamp) == (Op.END, 3)
        assert end.value == CHECKSUM.pack(sum(zlib.crc32(p.key + p.value) for p in pairs) % 2**32)

    def test_daiet_does_not_flush_when_a_duplicate_hides_a_loss(self, rig):
        send = rig.add("daiet", servers=1, workers=1)
        first, _, end = self.mapped(0, [(b"a", 1, 0), (b"b", 2, 1)])
        assert [send(packet) for packet in (first, first, end)] == [[], [], []]

    def test_a_long_flush_stops_at_the_limit_and_goes_on_when_asked(self, rig):
        send = rig.add("daiet", servers=1, workers=1, recirculation=4000)
        out = [p for each in self.mapped(0, [(b"%d" % i, i, i) for i in range(40)]) for _, p in send(each)]
        assert len(out) == SIZES["MAX_PASSES"]
        out += [packet for to, packet in send(Packet(Op.FLUSH, version=1)) if to == server(0)]
        assert sorted(PAIR_VALUE.unpack(p.value)[0] for p in out[:-1]) == list(range(40))

    def test_hovercraft_commits_once_and_only_with_a_majority(self, rig):
        send = rig.add("hovercraft", servers=5)
        entry = Packet(Op.APPEND, version=1, stamp=2)
        assert sorted(to for to, _ in send(entry, server(0))) == [server(i) for i in range(1, 5)]
        ack = entry._replace(op=Op.ACK)
        for useless in (
            ack,
            ack,
            ack._replace(member=1, stamp=1),
            ack._replace(member=1, version=2),
            ack._replace(member=4),
        ):
            assert send(useless) == []
        assert only(send(ack._replace(member=3)), server(0)).op == Op.COMMIT
        assert send(ack._replace(member=2)) == []
        assert send(entry._replace(version=2, stamp=1), server(0)) == []
