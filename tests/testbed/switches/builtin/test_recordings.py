"""Both switches give the answers that real BMv2 gave when the recordings were made."""

from collections import Counter
from functools import cache

import p4_recording as recording
import pytest
from p4_bench import PROGRAMS, on_both
from p4_resident_script import INSTANCES, SWITCH_IP
from p4_scripts import SCRIPTS

from hire.p4src.wire import Op, Packet


@cache
def played(kind, name):
    steps = SCRIPTS[name].steps()
    return steps, recording.play(kind, SCRIPTS[name].program, steps)


@on_both
@pytest.mark.parametrize("name", SCRIPTS)
def test_the_switch_answers_as_recorded(name, kind):
    recorded = recording.load(name)
    assert recorded["version"] == recording.FORMAT_VERSION
    steps, answers = played(kind, name)
    for part, fingerprint in recording.inputs(SCRIPTS[name].program, steps).items():
        if recorded[part] != fingerprint:
            pytest.fail(
                f"the {part} has changed since {name!r} was recorded; with BMv2 on PATH, "
                f"run `{recording.COMMAND} {name}`",
                pytrace=False,
            )
    for number, ((verb, given), answer, expected) in enumerate(
        zip(steps, answers, recorded["answers"], strict=True)
    ):
        assert recording.summarize(verb, answer) == expected, (
            f"step {number} was given {recording.show(given)} and answered {recording.show(answer)}; "
            f"`{recording.COMMAND} {name} --compare 1` shows BMv2's answer"
        )


@pytest.mark.parametrize("source", sorted(PROGRAMS.glob("*.p4")), ids=lambda source: source.name)
def test_the_test_programs_are_compiled_from_their_present_source(source):
    assert recording.is_compiled(source), f"with p4c and BMv2 on PATH, run `{recording.COMMAND}`"


def test_the_random_updates_meet_every_kind_of_refusal():
    steps, answers = played("builtin", "matching")
    codes = Counter(
        code for (verb, _), answer in zip(steps, answers, strict=True) if verb == "write" for code in answer
    )
    refusals = {
        "INVALID_ARGUMENT",
        "NOT_FOUND",
        "ALREADY_EXISTS",
        "PERMISSION_DENIED",
        "UNIMPLEMENTED",
        "UNKNOWN",
    }
    assert refusals | {"OUT_OF_RANGE"} <= set(codes)
    assert codes["OK"] > codes.total() / 4


def test_the_resident_traffic_reaches_every_service():
    steps, answers = played("builtin", "resident")
    seen = set()
    for (verb, given), answer in zip(steps, answers, strict=True):
        if verb == "frames" and len(given) == 1 and SWITCH_IP.to_bytes(4) == given[0][1][30:34]:
            packets = [Packet.unpack(frame[42:]) for _, frame in answer]
            seen |= {(packet.instance, packet.op) for packet in packets}
    assert {instance for instance, _ in seen} == set(INSTANCES)
    assert {Op.REPLY, Op.REPLICATE, Op.WORK, Op.RESULT, Op.PAIR, Op.END, Op.COMMIT} <= {op for _, op in seen}
