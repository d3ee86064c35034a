"""Seeded scripts of writes, reads and traffic. A script is a list of (verb, argument) steps."""

import random
import struct
from typing import NamedTuple

from finsy.proto import p4r
from p4_bench import CPU_PORT, Compiled, clone_session, digests, group, inserts
from p4_fuzz import Fuzzer, number
from p4_resident_script import resident

from hire.p4src.tables import to_bytes


def churn(fuzzer, rounds, traffic):
    for _ in range(rounds):
        yield "write", [fuzzer.update() for _ in range(fuzzer.rng.randint(1, 16))]
        yield "read", fuzzer.read()
        yield from traffic(fuzzer.rng)
    for entity in fuzzer.everything():
        yield "read", entity


def matching_traffic(rng):
    def frame():
        b_and_c = number(rng, 9) << 7 | number(rng, 7)
        keys = struct.pack(
            "!BHHBB", number(rng, 8), b_and_c, number(rng, 16), rng.randrange(2), number(rng, 8)
        )
        return keys + rng.randbytes(rng.randrange(8))

    yield "frames", [(1, frame()) for _ in range(12)]


def matching(program, rng):
    return churn(Fuzzer(program.p4info, rng), 250, matching_traffic)


def one_shot(program, rng):
    fuzzer = Fuzzer(program.p4info, rng)
    fuzzer.one_shot = True
    # The first action set decides how the selector is programmed.
    entry = program.entry("by_group", [77], "mark", 1).table_entry
    first = {"action": p4r.Action.FromString(entry.action.action.SerializeToString()), "weight": 1}
    entry.action.action_profile_action_set.action_profile_actions.add(**first)
    yield "write", inserts(p4r.Entity(table_entry=entry))
    yield from churn(fuzzer, 100, matching_traffic)


def parsing(program, rng):
    def frame():
        first = rng.randrange(16) << 4 | rng.randrange(12)
        body = bytes(
            rng.choice([1, 1, 0x81, rng.randrange(256), rng.randrange(256)])
            for _ in range(rng.randrange(1, 12))
        )
        if first & 15 == 8 and rng.randrange(2):
            body = b"\x12\x34\x56\x97\xcb" + body  # a right checksum
        # BMv2 looks ahead past the end of a frame into memory that it has not cleared.
        return bytes([first]) + body + (bytes(7) if first & 15 == 4 else b"")

    for _ in range(150):
        yield "frames", [(1, frame()) for _ in range(10)]


def arithmetic(program, rng):
    def frame():
        small = bytes(number(rng, 8) if rng.randrange(2) else rng.randrange(256) for _ in range(6))
        return (
            small + number(rng, 128).to_bytes(16) if rng.randrange(4) == 0 else small + rng.randbytes(16)
        )[: rng.choice([5, *[22] * 20])]

    for _ in range(100):
        yield "frames", [(1, frame()) for _ in range(10)]


def wishes(rng, *, digest=False):
    # Two wishes at most: BMv2 drops packets at random once more than 64 copies wait for one port.
    first, second = (rng.choice([0x80, 0x40, 0x20, 0x10, 0x08, 0x02, 0]) for _ in range(2))
    flags = first | second | digest << 2
    port, multicast = rng.choice([1, 2, 3, CPU_PORT]), rng.choice([0, 0, 0, 1, 2, 3])
    return bytes([flags, port, multicast, rng.randint(1, 4), rng.randrange(8)]) + rng.randbytes(
        rng.randrange(9)
    )


def redirecting_traffic(rng):
    for _ in range(3):
        yield "frames", [(rng.randint(1, 3), wishes(rng))]
    metadata = [{"metadata_id": 2, "value": to_bytes(rng.choice([2, 3, 4, CPU_PORT, 512]))}]
    metadata += [
        {"metadata_id": rng.choice([1, 1, 1, 3]), "value": to_bytes(rng.randrange(8))}
    ] * rng.randrange(2)
    yield "packet-out", p4r.PacketOut(payload=wishes(rng), metadata=metadata)


def redirecting(program, rng):
    yield (
        "write",
        inserts(group(1, (1, 7), (2, 8)), clone_session(1, (4, 9)), digests(program)),
    )
    for _ in range(30):
        yield "frames", [(rng.randint(1, 3), wishes(rng, digest=True))]
    yield "digests", None
    yield from churn(Fuzzer(program.p4info, rng, ports=(1, 2, 3, 4, CPU_PORT)), 70, redirecting_traffic)


class Script(NamedTuple):
    program: Compiled
    generate: object

    def steps(self, seed=0):
        return list(self.generate(self.program, random.Random(seed)))


SCRIPTS = {
    "matching": Script(Compiled("matching"), matching),
    "one-shot": Script(Compiled("matching"), one_shot),
    "parsing": Script(Compiled("parsing"), parsing),
    "arithmetic": Script(Compiled("arithmetic"), arithmetic),
    "redirecting": Script(Compiled("redirecting"), redirecting),
    "resident": Script(Compiled("hire"), resident),
}
