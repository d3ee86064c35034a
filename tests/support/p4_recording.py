"""Play the scripts on a switch, and keep what BMv2 answers.

python tests/support/p4_recording.py              compile changed test programs, and record BMv2 again
python tests/support/p4_recording.py --compare 20 play 20 seeds on both switches, and show any difference
"""

import argparse
import asyncio
import hashlib
import json
import subprocess
import sys

import grpc
from google.protobuf import text_format
from google.protobuf.message import Message
from p4_bench import PROGRAMS, Compiled, run_on
from p4_scripts import SCRIPTS

from hire.testbed.setups import BMV2

FORMAT_VERSION = 1
RECORDINGS = PROGRAMS.parent / "recordings"
COMMAND = "python tests/support/p4_recording.py"
_DIGEST_DELAY_S = 0.5  # BMv2 sends digests from other threads, and nothing says when they are done


def show(value):
    if isinstance(value, Message):
        return text_format.MessageToString(value, as_one_line=True)
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(show, value))}]"
    return value.hex() if isinstance(value, bytes) else str(value)


def _canonical(value):
    """Bytes for a step or an answer that do not depend on protobuf's version."""
    if isinstance(value, Message):
        return value.SerializeToString(deterministic=True)
    if isinstance(value, list | tuple):
        return b"".join(len(part).to_bytes(4) + part for part in map(_canonical, value))
    return value if isinstance(value, bytes) else str(value).encode()


def fingerprint(value):
    return hashlib.sha256(_canonical(value)).hexdigest()[:10]


async def _read(bench, wanted):
    try:
        entities = await bench.read(wanted)
    except grpc.aio.AioRpcError as error:
        if error.code() == grpc.StatusCode.UNAVAILABLE:
            raise
        return [error.code().name]
    for entity in entities:
        replicated = entity.packet_replication_engine_entry
        if kind := replicated.WhichOneof("type"):
            getattr(replicated, kind).replicas.sort(key=_canonical)
    return sorted(entities, key=_canonical)


async def _answer(bench, verb, argument):
    """What the switch does in one step, as a list, sorted wherever P4Runtime promises no order."""
    if verb == "write":
        return await bench.write(argument)
    if verb == "read":
        return await _read(bench, argument)
    if verb == "digests":
        await asyncio.sleep(_DIGEST_DELAY_S)
        await bench.lead()
        return sorted((data for notice in bench.notices for data in notice.digest.data), key=_canonical)
    frames, packet_ins = await (
        bench.exchange(argument) if verb == "frames" else bench.exchange((), [argument])
    )
    return frames + sorted(packet_ins, key=_canonical)


def play(kind, program, steps):
    async def scenario(bench):
        return [await _answer(bench, verb, argument) for verb, argument in steps]

    return run_on(kind, program, scenario)


def summarize(verb, answer):
    """One short line for a step: codes in full, and a count and hash for packets and entities."""
    if answer and isinstance(answer[0], str):
        return f"{verb} {','.join(str(grpc.StatusCode[name].value[0]) for name in answer)}"
    return f"{verb} {len(answer)} {fingerprint(answer)}"


def inputs(program, steps):
    """What a recording was made from."""
    return {
        "program": fingerprint([program.json_path.read_text(), program.p4info]),
        "script": fingerprint(steps),
    }


def load(name):
    return json.loads((RECORDINGS / f"{name}.json").read_text())


def record(name):
    script = SCRIPTS[name]
    steps = script.steps()
    answers = play("bmv2", script.program, steps)
    version = subprocess.run([BMV2, "--version"], capture_output=True, text=True).stdout.strip()
    recording = {
        "version": FORMAT_VERSION,
        "bmv2": version,
        **inputs(script.program, steps),
        "answers": [summarize(verb, answer) for (verb, _), answer in zip(steps, answers, strict=True)],
    }
    RECORDINGS.mkdir(exist_ok=True)
    (RECORDINGS / f"{name}.json").write_text(json.dumps(recording, indent=0) + "\n")
    print(f"recorded {name}: {len(steps)} steps")


def is_compiled(source):
    compiled = Compiled(source.stem).json_path
    return compiled.exists() and json.loads(compiled.read_text())["program"] == _stamp(source)


def _stamp(source):
    return f"{source.name} {fingerprint(source.read_text())}"


def compile_program(source):
    program = Compiled(source.stem)
    outputs = ["-o", program.json_path.name, "--p4runtime-files", program.p4info_path.name]
    subprocess.run(["p4c-bm2-ss", *outputs, source.name], cwd=PROGRAMS, check=True)
    compiled = json.loads(
        program.json_path.read_text(),
        object_hook=lambda node: {key: value for key, value in node.items() if key != "source_info"},
    )
    program.json_path.write_text(
        json.dumps(compiled | {"program": _stamp(source)}, separators=(",", ":")) + "\n"
    )


def compare(name, seed):
    """Whether both switches agree. If not, print the first step at which they part."""
    script = SCRIPTS[name]
    steps = script.steps(seed)
    both = zip(
        steps, play("bmv2", script.program, steps), play("builtin", script.program, steps), strict=True
    )
    for number, ((verb, argument), real, ours) in enumerate(both):
        if real != ours:
            print(f"{name}, seed {seed}, step {number}: {verb}")
            if verb == "write":
                argument, real, ours = next(
                    row for row in zip(argument, real, ours, strict=True) if row[1] != row[2]
                )
            else:
                real, ours = (
                    [item for item in real if item not in ours],
                    [item for item in ours if item not in real],
                )
            print(f"  given:    {show(argument)}\n  BMv2:     {show(real)}\n  built-in: {show(ours)}")
            return False
    return True


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scripts", nargs="*", default=list(SCRIPTS), help=f"default: {' '.join(SCRIPTS)}")
    parser.add_argument("--compare", type=int, metavar="SEEDS")
    options = parser.parse_args()
    if unknown := set(options.scripts) - set(SCRIPTS):
        parser.error(f"no such script: {', '.join(sorted(unknown))}")
    for source in sorted(PROGRAMS.glob("*.p4")):
        if not is_compiled(source):
            compile_program(source)
    if options.compare is None:
        for name in options.scripts:
            record(name)
        return 0
    agreed = [compare(name, seed) for name in options.scripts for seed in range(options.compare)]
    print(f"{sum(agreed)} of {len(agreed)} runs agree")
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
