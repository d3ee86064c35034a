"""A script for the resident program: two instances of each service, and traffic that they understand."""

import struct
import zlib
from ipaddress import IPv4Address
from itertools import product

from finsy.proto import p4r
from p4_bench import clone_session, digests, group, inserts
from p4_fuzz import Fuzzer

from hire.p4src.wire import INC_PORT, Op, Packet
from hire.testbed.switches.builtin.hashes import csum16

SWITCH_IP = int(IPv4Address("10.255.0.1"))
HOST_IPS = [int(IPv4Address(f"10.0.{port}.2")) for port in range(4)]
PEERS = 3
_CACHE = [Op.GET] * 4 + [Op.PUT, Op.FETCHED, Op.FETCHED, Op.STORED]
# By service number: the operations that it takes, the commoner ones repeated.
OPERATIONS = {
    1: _CACHE,
    2: _CACHE,
    3: [*_CACHE, Op.ADD, Op.SWAP],
    4: [Op.GET, Op.PUT_IF, Op.PUT_IF, Op.REPLICATE],
    5: [Op.GET, Op.PUT, Op.STORED],
    6: [Op.CALL, Op.CREDIT, Op.CREDIT],
    7: [Op.CONTRIBUTE] * 4 + [Op.PEEK, Op.RESULT],
    8: [Op.PAIR] * 4 + [Op.END, Op.END, Op.FLUSH],
    9: [Op.APPEND, Op.ACK, Op.ACK],
}
SHARP, DAIET, HOVERCRAFT = 7, 8, 9
# Instance n is the first switch of service n, and instance 10 + n its last.
INSTANCES = [*OPERATIONS, *(10 + service for service in OPERATIONS)]


def entries(program):
    """Routes, and two open instances of each service, with two pages each."""
    yield program.entry("addresses", [SWITCH_IP], "here")
    yield clone_session(1, (254, 0))
    for port, ip in enumerate(HOST_IPS, 1):
        yield program.entry("routes", [(ip & ~0xFF, 24)], "forward", port)
        yield program.entry("hosts", [port], "set_mac", port)
    for service, operations in OPERATIONS.items():
        for op in sorted(set(operations)):
            yield program.entry("contexts", [service, op], "enable")
    for target in (0, 2):
        yield program.entry("instance_routes", [1, HOST_IPS[3], HOST_IPS[target]], "forward", 2)
        yield program.entry("instance_routes", [1, SWITCH_IP, HOST_IPS[target]], "forward", 2)
    yield program.entry("pins", [1, 1], "pin", 1)
    for n in INSTANCES:
        arguments = {"service": n % 10, "open": 1, "slots": 100, "home": 128 * n, "epoch": n, "group": n}
        arguments |= {"first": int(n < 10), "last": int(n > 10), "arg0": 1 if n % 10 <= 3 else 2, "arg1": 2}
        arguments |= {"slot_bits": 2, "slots": 31} if n % 10 == SHARP else {}
        admit = program.find("actions", "admit")
        yield program.entry(
            "admission", [n, token(n)], "admit", *(arguments.get(p.name, 0) for p in admit.params)
        )
        yield program.entry("shares", [n], "charge")
        yield group(n, (1, 1), (2, 2))
        for index in range(2):
            yield program.entry("pages", [n, index], "map_page", 2 * n + index)
            yield program.entry("passes", [n, index], "count_pass")
            yield program.entry("members", [n, index + 1], "address_member", HOST_IPS[index], 7000)
        for peer in range(PEERS):
            yield program.entry("peers", [n, peer], "address_to", HOST_IPS[peer], 7000 + peer)
        for fate in range(6):
            yield program.entry("fates", [n, fate], "count_fate")


def token(instance):
    return 0xC0FFEE0000000000 + instance


def udp_frame(destination, payload, ttl=64, port=INC_PORT):
    udp = struct.pack("!HHHH", 5000, port, 8 + len(payload), 0) + payload
    ip = struct.pack("!BBHHHBBHII", 0x45, 0, 20 + len(udp), 1, 0, ttl, 17, 0, HOST_IPS[3], destination)
    return bytes(range(12)) + b"\x08\x00" + ip[:10] + csum16(ip).to_bytes(2) + ip[12:] + udp


def request(rng, instance, now):
    """Sequence numbers are near `now`, so that a service finds some stale, most current and some new."""

    def few():
        return rng.choice([0, 0, 0, 1, 1, 2, 3])

    slot = rng.choice([0, 0, 1, 1, 2, 70, 100])
    return Packet(
        rng.choice(OPERATIONS[instance % 10]),
        instance,
        token(instance) + (rng.random() < 0.02),
        member=rng.randrange(PEERS),
        via=rng.choice([0, 0, 0, 1]),
        request=now + (few() > 2),
        flags=rng.choice([0, 0, 0, 1]),
        size=rng.choice([4, 8, 16]),
        slot=slot,
        version=rng.choice([few(), now, now, 0xFFFFFFFF]),
        stamp=rng.choice([few(), now, now, now]),
        key=(slot + 256 * (few() > 1)).to_bytes(16),
        value=rng.randbytes(16),
        payload=rng.randbytes(rng.choice([0] * 12 + [128] * 3 + [1024])),
    )


def conversations():
    """Exchanges that chance would not finish: a sum, a DAIET round, which recirculates, and a commit."""
    for instance in (SHARP, 10 + SHARP):
        share = Packet(Op.CONTRIBUTE, instance, token(instance), version=1, value=bytes(range(240, 256)))
        yield from (share, share, share._replace(member=1), share._replace(op=Op.RESULT), share)
        wide = share._replace(slot=20, payload=bytes(range(128)) * 8)
        yield from (wide, wide._replace(member=1), wide._replace(op=Op.RESULT), wide)
    pairs = [(slot, key.to_bytes(16), (7 * key).to_bytes(8) + bytes(8)) for slot, key in enumerate([1, 2, 3])]
    pairs += [pairs[0], (1, *pairs[2][1:])]  # one to add, and one that collides
    check = sum(zlib.crc32(key + value) for _, key, value in pairs) % 2**32
    daiet = Packet(Op.PAIR, DAIET, token(DAIET), version=1)
    yield from (daiet._replace(slot=slot, key=key, value=value) for slot, key, value in pairs)
    yield daiet._replace(op=Op.END, stamp=len(pairs), value=check.to_bytes(4) + bytes(12))
    yield daiet._replace(op=Op.END, member=1)
    append = Packet(Op.APPEND, HOVERCRAFT, token(HOVERCRAFT), version=1)
    yield from (append, append._replace(op=Op.ACK), append._replace(op=Op.ACK, member=1), append)


def traffic(rng, now):
    # One at a time, because on BMv2 a recirculated packet races the next one to the registers.
    for _ in range(10):
        frame = udp_frame(SWITCH_IP, request(rng, rng.choice(INSTANCES), now).pack())
        yield "frames", [(4, frame)]
    passing = udp_frame(
        rng.choice([*HOST_IPS, 1]), rng.randbytes(rng.choice([9, 76])), ttl=rng.choice([1, 9, 64])
    )
    damaged = bytearray(frame)
    damaged[rng.randrange(12, 42)] ^= 1 << rng.randrange(8)
    probe = bytes(12) + b"\x88\xb5" + rng.randbytes(4)
    yield (
        "frames",
        [(1, passing), (2, frame[: rng.randrange(1, len(frame))]), (3, bytes(damaged)), (2, probe)],
    )
    operation = rng.choice([Op.DUMP] * 6 + [Op.LOAD, Op.RESET])
    yield maintenance(request(rng, rng.choice(INSTANCES), now)._replace(op=operation), rng.randbytes(50))


def maintenance(packet, record):
    header = packet._replace(stamp=len(packet.payload), payload=b"").pack()
    frame = bytes(12) + b"\x88\xb6" + header + bytes(4) + record + packet.payload
    return "packet-out", p4r.PacketOut(payload=frame, metadata=[{"metadata_id": 1, "value": b"\0"}])


def resident(program, rng):
    yield "write", inserts(*entries(program), digests(program))
    for packet in conversations():
        yield "frames", [(4, udp_frame(SWITCH_IP, packet.pack()))]
    # Only packets of instance 1 leave the ordinary route. To a host's port, their length must be right too.
    for instance, port, padding in product((1, 2), (INC_PORT, 7000), (0, 1, 128)):
        payload = Packet(Op.GET, instance).pack() + bytes(padding)
        yield "frames", [(4, udp_frame(HOST_IPS[0], payload, port=port))]
    # Only the second has room for the large payload in that slot.
    for room in (b"", bytes(1024)):
        yield maintenance(Packet(Op.DUMP, SHARP, token(SHARP), slot=20, payload=room), bytes(50))
    for turn in range(80):
        yield from traffic(rng, now=1 + turn // 20)
    yield "digests", None
    fuzzer = Fuzzer(program.p4info, rng, rates=False)
    for entity in fuzzer.everything():
        yield "read", entity
    for _ in range(40):
        yield "write", [fuzzer.update() for _ in range(8)]
        yield "read", fuzzer.read()
    for entity in fuzzer.everything():
        yield "read", entity
