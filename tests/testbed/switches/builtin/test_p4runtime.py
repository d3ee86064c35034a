"""What no random script covers: sessions, pipeline configs and timing. Most tests run on both switches."""

import asyncio

import finsy
import pytest
from finsy.proto import U128, p4r, rpc_code
from p4_bench import DEVICE_ID, MODIFY, Compiled, Push, code_of, group, inserts, on_both, run_on

MATCHING, REDIRECTING = Compiled("matching"), Compiled("redirecting")
Get = p4r.GetForwardingPipelineConfigRequest


async def standing(stream):
    notice = (await stream.read()).arbitration
    return U128.decode(notice.election_id), notice.status.code


def forward(a, port):
    return MATCHING.entry("by_exact", [a, 0], "forward", port, 0)


async def egress_port(bench, a):
    [(port, _)], _ = await bench.exchange([(1, bytes([a, 0, 0, 0, 0, 0]))])
    return port


@on_both
def test_the_highest_live_bid_is_primary(kind):
    async def scenario(bench):
        first, second, rival = (bench.stub.StreamChannel() for _ in range(3))
        await bench.bid(first, 5)
        assert await standing(first) == (5, rpc_code.OK)
        await bench.bid(second, 1 << 70)
        assert await standing(second) == (1 << 70, rpc_code.OK)
        assert await standing(first) == (1 << 70, rpc_code.ALREADY_EXISTS)
        await bench.bid(rival, 5)
        assert (await rival.code()).name == "INVALID_ARGUMENT"
        backup_write = p4r.WriteRequest(device_id=DEVICE_ID, election_id=U128.encode(5))
        assert await code_of(bench.stub.Write(backup_write)) == "PERMISSION_DENIED"
        second.cancel()
        assert await standing(first) == (5, rpc_code.OK)
        await bench.bid(first, 5, device_id=2)
        assert (await first.code()).name == "FAILED_PRECONDITION"

    run_on(kind, None, scenario)


@on_both
def test_a_device_takes_sixteen_streams(kind):
    async def scenario(bench):
        streams = [bench.stub.StreamChannel() for _ in range(17)]
        for index, stream in enumerate(streams[:16]):
            await bench.bid(stream, 100 - index)
            await stream.read()
        await bench.bid(streams[16], 1)
        assert (await streams[16].code()).name == "RESOURCE_EXHAUSTED"

    run_on(kind, None, scenario)


@on_both
def test_before_a_pipeline_and_without_a_stream(kind):
    async def scenario(bench):
        assert await code_of(bench.read()) == "FAILED_PRECONDITION"
        assert await code_of(bench.write([])) == "FAILED_PRECONDITION"
        assert (
            await code_of(bench.stub.GetForwardingPipelineConfig(Get(device_id=DEVICE_ID)))
            == "FAILED_PRECONDITION"
        )
        push = Push(device_id=DEVICE_ID, action=Push.VERIFY_AND_COMMIT, config=MATCHING.config())
        claimed = Push(election_id=U128.encode(3))
        claimed.MergeFrom(push)
        assert await code_of(bench.stub.SetForwardingPipelineConfig(claimed)) == "PERMISSION_DENIED"
        assert await code_of(bench.push(MATCHING.config(), Push.UNSPECIFIED)) == "INVALID_ARGUMENT"
        await bench.stub.SetForwardingPipelineConfig(push)
        await bench.install(forward(1, 2))
        push.device_id = 2
        assert await code_of(bench.stub.SetForwardingPipelineConfig(push)) == "UNKNOWN"

    run_on(kind, None, scenario)


@on_both
def test_the_config_reads_back_in_parts(kind):
    async def scenario(bench):
        config = MATCHING.config()
        config.cookie.cookie = 77
        await bench.push(config)
        parts = {}
        for name, response_type in Get.ResponseType.items():
            request = Get(device_id=DEVICE_ID, response_type=response_type)
            got = (await bench.stub.GetForwardingPipelineConfig(request)).config
            parts[name] = (
                got.cookie.cookie,
                got.p4info == config.p4info,
                got.p4_device_config == config.p4_device_config,
            )
        return parts

    assert run_on(kind, None, scenario) == {
        "ALL": (77, True, True),
        "COOKIE_ONLY": (77, False, False),
        "P4INFO_AND_COOKIE": (77, True, False),
        "DEVICE_CONFIG_AND_COOKIE": (77, False, True),
    }


@on_both
def test_a_saved_config_takes_writes_but_no_packets_until_its_commit(kind):
    async def scenario(bench):
        await bench.install(forward(1, 2))
        await bench.push(MATCHING.config(), Push.VERIFY)
        assert await code_of(bench.push(None, Push.COMMIT)) == "UNKNOWN"
        await bench.push(MATCHING.config(), Push.VERIFY_AND_SAVE)
        await bench.install(forward(1, 3))
        assert await egress_port(bench, 1) == 2
        await bench.push(None, Push.COMMIT)
        assert await egress_port(bench, 1) == 3
        await bench.push(MATCHING.config())
        assert await egress_port(bench, 1) == 1

    run_on(kind, MATCHING, scenario)


def test_reconciling_keeps_entries_counters_and_groups():
    async def scenario(bench):
        await bench.install(forward(1, 2), group(1, (2, 3)))
        await egress_port(bench, 1)
        wanted = [
            p4r.Entity(table_entry={"table_id": forward(1, 2).table_entry.table_id, "counter_data": {}}),
            p4r.Entity(counter_entry={"counter_id": MATCHING.find("counters", "by_a").preamble.id}),
            group(0),
        ]
        before = await bench.read(*wanted)
        await bench.push(MATCHING.config(), Push.RECONCILE_AND_COMMIT)
        assert await bench.read(*wanted) == before
        assert await code_of(bench.push(REDIRECTING.config(), Push.RECONCILE_AND_COMMIT)) == "UNKNOWN"
        assert await egress_port(bench, 1) == 2

    run_on("builtin", MATCHING, scenario)


@on_both
def test_a_batch_goes_on_past_a_full_table_and_is_never_atomic(kind):
    async def scenario(bench):
        updates = inserts(*(forward(a, 2) for a in range(11)), group(1))
        atomic = p4r.WriteRequest(updates=updates, atomicity="ROLLBACK_ON_ERROR", **bench.credentials())
        assert await code_of(bench.stub.Write(atomic)) == "UNIMPLEMENTED"
        assert await bench.write(updates) == ["OK"] * 10 + ["UNKNOWN", "OK"]

    run_on(kind, MATCHING, scenario)


@on_both
def test_a_meter_marks_by_its_two_bursts(kind):
    async def scenario(bench):
        def rates(cir, pir):
            meter = {"meter_id": REDIRECTING.find("meters", "limit").preamble.id, "index": {}}
            config = {"cir": cir, "cburst": 2, "pir": pir, "pburst": 5}
            return p4r.Update(type=MODIFY, entity={"meter_entry": meter | {"config": config}})

        assert await bench.write([rates(9, 1), rates(0, 0)]) == ["UNKNOWN", "OK"]
        sent, _ = await bench.exchange([(1, bytes([0, 2, 0, 0, 0xFF]))] * 8)
        return [frame[4] for _, frame in sent]

    assert run_on(kind, REDIRECTING, scenario) == [0, 0, 1, 1, 1, 2, 2, 2]


@on_both
def test_a_digest_is_batched_and_held_back_until_acknowledged(kind):
    async def scenario(bench):
        async def sightings(*values):
            for value in values:
                bench.switch.receive(1, bytes([0x04, 2, 0, 0, value]))
            digest = (await bench.stream.read()).digest
            return digest, [data.struct.members[0].bitstring[0] for data in digest.data]

        config = {"max_list_size": 2, "max_timeout_ns": 2 * 10**8, "ack_timeout_ns": 10**12}
        digest_id = REDIRECTING.p4info.digests[0].preamble.id
        await bench.install(p4r.Entity(digest_entry={"digest_id": digest_id, "config": config}))
        first, values = await sightings(7, 7, 8)
        assert values == [7, 8]
        assert (await sightings(7, 9))[1] == [9]
        ack = {"digest_id": digest_id, "list_id": first.list_id}
        await bench.stream.write(p4r.StreamMessageRequest(digest_ack=ack))
        await asyncio.sleep(0.2)
        assert (await sightings(7))[1] == [7]

    run_on(kind, REDIRECTING, scenario)


@on_both
def test_an_idle_entry_is_reported_and_kept(kind):
    async def scenario(bench):
        idle = MATCHING.entry(
            "by_expression", [2, 1], "mark", 5, idle_timeout_ns=5 * 10**8, controller_metadata=9
        )
        await bench.install(idle, MATCHING.entry("by_expression", [4, 1], "mark", 5))
        [reported] = (await bench.stream.read()).idle_timeout_notification.table_entry
        assert (reported.match, reported.controller_metadata) == (idle.table_entry.match, 9)
        assert await bench.read(idle) == [idle]

    run_on(kind, MATCHING, scenario)


@on_both
def test_finsy_pushes_writes_and_decodes_errors(kind):
    async def scenario(bench):
        options = finsy.SwitchOptions(p4info=MATCHING.p4info_path, p4blob=MATCHING.json_path)
        entry = finsy.P4TableEntry(
            "by_odd_prefix", match=finsy.Match(b="0x100/9"), action=finsy.Action("mark", value=3)
        )
        async with finsy.Switch("s1", bench.switch.address, options) as switch:
            await switch.insert([entry])
            with pytest.raises(finsy.P4ClientError) as refused:
                await switch.insert([finsy.P4MulticastGroupEntry(1), entry])
            [read] = [found async for found in switch.read(finsy.P4TableEntry("by_odd_prefix"))]
            assert read.encode(switch.p4info) == entry.encode(switch.p4info)
        return {
            index: (error.canonical_code.name, error.space) for index, error in refused.value.details.items()
        }

    assert run_on(kind, None, scenario) == {1: ("ALREADY_EXISTS", "ALL-sswitch-p4org")}
