"""Loading programs: what is refused, and what cannot harm the process that hosts the switch."""

import json
import random
import tracemalloc

import grpc
import pytest
from finsy.proto import p4r
from p4_bench import Compiled, clone_session, run_on

from hire.testbed.switches.builtin.device import Device
from hire.testbed.switches.builtin.errors import ProgramError
from hire.testbed.switches.builtin.program import ControlPipeline, load_program
from hire.testbed.switches.builtin.v1model import MAX_LOOPS

ARITHMETIC, MATCHING, PARSING = Compiled("arithmetic"), Compiled("matching"), Compiled("parsing")


def edited(program, edit):
    config = program.config()
    compiled = json.loads(config.p4_device_config)
    edit(compiled)
    config.p4_device_config = json.dumps(compiled).encode()
    return config


def first_action(compiled, *primitives):
    """Make these the first thing that ingress does."""
    ingress = compiled["pipelines"][0]
    compiled["actions"].append({"name": "first", "id": 999, "runtime_data": [], "primitives": primitives})
    table = {"name": "first", "key": [], "max_size": 1, "action_ids": [999], "actions": ["first"]}
    table["next_tables"] = {"first": ingress["init_table"]}
    table["default_entry"] = {"action_id": 999, "action_const": True, "action_data": []}
    ingress["tables"].append(table)
    ingress["init_table"] = "first"


def hexstr(value):
    return {"type": "hexstr", "value": hex(value)}


def device(config):
    return Device(config, notify=lambda message: None)


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda c: first_action(c, {"op": "_Bloom_insert", "parameters": []}), "primitive '_Bloom_insert'"),
        (lambda c: c["calculations"][0].update(algo="toeplitz"), "hash algorithm 'toeplitz'"),
        (lambda c: c["extern_instances"].append({"type": "Bloom"}), "extern 'Bloom'"),
        (lambda c: c["parsers"][0].update(name="ingress_parser"), "only v1model"),
        (lambda c: c["__meta__"].update(version=[3, 0]), "version '3.0'"),
        (lambda c: c["register_arrays"][0].update(bitwidth=10**12), "bit width 1000000000000"),
        (lambda c: c.pop("headers"), "lacks 'headers'"),
    ],
)
def test_a_refused_program_is_named_and_the_old_one_keeps_running(edit, named):
    async def scenario(bench):
        with pytest.raises(grpc.aio.AioRpcError) as refused:
            await bench.push(edited(ARITHMETIC, edit))
        assert refused.value.code() == grpc.StatusCode.UNKNOWN
        assert named in refused.value.details()
        [(port, _)], _ = await bench.exchange([(1, bytes(22))])
        assert port == 3

    run_on("builtin", ARITHMETIC, scenario)


@pytest.mark.parametrize(
    "text", [b"", b"[]", b"\xff\xfe\xfd", b"[" * 100_000, PARSING.json_path.read_bytes()]
)
def test_a_device_config_that_is_not_the_p4infos_program_is_refused(text):
    with pytest.raises(ProgramError):
        device(p4r.ForwardingPipelineConfig(p4info=MATCHING.p4info, p4_device_config=text))


def test_the_tutorials_wrapping_of_the_json_is_accepted():
    config = ARITHMETIC.config()
    plain = device(config).process(1, bytes(range(22)))
    # p4.tmp.P4DeviceConfig has the JSON in field 3, as a StreamError has its `space`.
    config.p4_device_config = p4r.StreamError(
        canonical_code=1, space=config.p4_device_config
    ).SerializeToString()
    assert device(config).process(1, bytes(range(22))) == plain


def test_names_never_become_code():
    hostile = json.dumps("'''\"\"\"\n);raise SystemExit#{")[1:-1].encode()
    config = PARSING.config()
    frames = [bytes([first, 1, 0x81, 3, 4, 5, 6]) for first in range(16)]
    expected = [device(config).process(1, frame) for frame in frames]
    for name in (b"labels", b"wrong_sum", b"tbl_", b"parsing", b"node_", b"calc_", b"either", b"BadKind"):
        assert name in config.p4_device_config
        config.p4_device_config = config.p4_device_config.replace(name, name + hostile)
    assert [device(config).process(1, frame) for frame in frames] == expected


@pytest.mark.parametrize("program", [PARSING, MATCHING], ids=lambda program: program.name)
def test_a_damaged_program_is_refused_or_runs_but_never_raises(program):
    rng = random.Random(1)

    def damage(node):
        while True:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not node[key] or not isinstance(node[key], dict | list) or rng.random() < 0.1:
                node[key] = rng.choice([None, -1, 7, "exit()", "0x1", [], {}, 1.5, True])
                return
            node = node[key]

    refused = 0
    for _ in range(100):
        try:
            switch = device(edited(program, damage))
        except ProgramError:
            refused += 1
        else:
            for _ in range(10):
                switch.process(1, rng.randbytes(9))
    assert 10 < refused < 90


def test_a_failed_assert_drops_only_that_packet(caplog):
    a = {"type": "field", "value": ["input", "a"]}
    call = {
        "op": "assert",
        "parameters": [{"type": "expression", "value": {"op": "d2b", "left": None, "right": a}}],
    }
    switch = device(edited(ARITHMETIC, lambda compiled: first_action(compiled, call)))
    assert [len(switch.process(1, bytes([first] * 22))) for first in (0, 1)] == [0, 1]
    assert "assert or assume failed" in caplog.text


def endless_action(compiled):
    first_action(compiled, {"op": "_jump", "parameters": [hexstr(0)]})


def endless_control(compiled):
    first_action(compiled)
    compiled["pipelines"][0]["tables"][-1]["next_tables"]["first"] = "first"


@pytest.mark.parametrize("edit", [endless_action, endless_control])
def test_an_endless_loop_drops_the_packet(edit, caplog):
    assert device(edited(ARITHMETIC, edit)).process(1, bytes(22)) == []
    assert "still turning" in caplog.text


def test_random_draws_cover_their_bounds():
    a = {"type": "field", "value": ["input", "a"]}
    call = {"op": "modify_field_rng_uniform", "parameters": [a, hexstr(4), hexstr(6)]}
    switch = device(edited(ARITHMETIC, lambda compiled: first_action(compiled, call)))
    assert {switch.process(1, bytes(22))[0][1][0] for _ in range(200)} == {4, 5, 6}


def test_a_parser_that_never_ends_times_out():
    def never_advance(compiled):
        next(s for s in compiled["parsers"][0]["parse_states"] if s["name"] == "spin")["parser_ops"].clear()

    [(_, frame)] = device(edited(PARSING, never_advance)).process(1, b"\x0apayload")
    assert frame.endswith(b"\x0apayload")


@pytest.mark.parametrize(("wish", "copies"), [(0x20, 0), (0x10, 0), (0x40, 1 + MAX_LOOPS)])
def test_a_packet_that_loops_for_ever_is_dropped(wish, copies, caplog):
    async def scenario(bench):
        await bench.install(clone_session(1, (2, 1), (3, 1)))
        looping, _ = await bench.exchange([(1, bytes([wish | 1, 2, 0, 1, 0]))])
        plain, _ = await bench.exchange([(1, bytes([0, 2, 0, 0, 0]))])
        return len(looping), len(plain)

    assert run_on("builtin", Compiled("redirecting"), scenario) == (copies, 1)
    assert caplog.text.count("still looping") == 1


def test_switches_share_code_but_no_state():
    text = ARITHMETIC.json_path.read_bytes()
    first, second = ControlPipeline(load_program(text)), ControlPipeline(load_program(bytes(bytearray(text))))
    assert first.ingress.__code__ is second.ingress.__code__
    used, fresh, frame = device(ARITHMETIC.config()), device(ARITHMETIC.config()), bytes(range(1, 23))
    once = used.process(1, frame)
    assert used.process(1, frame) != once
    assert fresh.process(1, frame) == once


def test_the_size_of_a_register_costs_no_memory():
    config = edited(ARITHMETIC, lambda compiled: compiled["register_arrays"][0].update(size=1 << 32))
    device(config)
    tracemalloc.start()
    try:
        device(config).process(1, bytes(range(1, 23)))
        assert tracemalloc.get_traced_memory()[1] < 500_000
    finally:
        tracemalloc.stop()
