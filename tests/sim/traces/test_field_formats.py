"""Alibaba's GPU trace with its node list, Facebook's shuffles and Slurm's accounting."""

import json

import pytest

from hire import SimConfig, load_result, simulate
from hire.common.errors import InputError, InputWarning
from hire.scheduler.requests.compstore import load_compstore
from hire.sim.traces.log import read_log

GIB = 2**30
NODES = "sn,cpu_milli,memory_mib,gpu,model\ncpu,32000,1024,0,\nt4,8000,1024,1,T4\nv100,8000,1024,2,V100\n"
PODS = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time
half,1000,100,1,500,T4|P100,LS,Running,0,110,10
other-half,1000,100,1,500,t4,BE,Failed,0,50,0
third,1000,100,1,500,T4,BE,Running,1,21,1
pair,1000,100,2,1000,,Burstable,Succeeded,2,12,2
exotic,1000,100,1,1000,A10,LS,Running,3,13,3
pending,1000,100,1,1000,,BE,Pending,4,9,
"""
SACCT = """\
JobID|User|Submit|Start|End|State|AllocTRES
7|ann|2024-03-01T00:01:00|2024-03-01T01:00:00|2024-03-02T01:00:30|COMPLETED|billing=8,cpu=8,gres/gpu=4,mem=64G,node=2
7.batch||2024-03-01T01:00:00|2024-03-01T01:00:00|2024-03-02T01:00:30|COMPLETED|cpu=4,mem=32G,node=1
8_1|bob|2024-03-01T00:02:00|2024-03-01T00:02:00|2024-03-01T00:02:10|CANCELLED by 5|cpu=1,mem=1.50G,node=1
9|bob|2024-03-01T00:03:00|None|2024-03-01T00:04:00|CANCELLED by 5|
10_[1-9]|bob|2024-03-01T00:03:00|Unknown|Unknown|PENDING|
11|bob|2024-03-01T00:03:00|2024-03-01T00:03:00|Unknown|RUNNING|cpu=1,node=1
"""
ALIGNED = """\
       JobID              Submit    Elapsed  AllocCPUS     ReqMem
------------ ------------------- ---------- ---------- ----------
12           2024-03-01T00:00:05 1-02:00:03        256        2Gc
12.extern    2024-03-01T00:00:05 1-02:00:03        256        2Gc
"""


@pytest.fixture
def saved(tmp_path):
    def save(text, name="trace.txt"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


def test_pods_share_gpus_of_the_models_that_they_name(saved, tmp_path):
    config = SimConfig(trace=saved(PODS), topology=saved(NODES, "nodes.csv"), mu=0, think_time=0)
    figures = simulate(config, tmp_path / "out")
    assert figures["skipped"] == {"never started": 1}
    assert figures["rejected"] == {"no server has a GPU of the models that a task names": 1}
    jobs = load_result(tmp_path / "out").scan("jobs").select("job", "high_priority", "end_ms").drop_nulls()
    assert jobs.collect().rows() == [
        ("pair", False, 12_000),
        ("other-half", False, 50_000),
        ("third", False, 70_000),
        ("half", True, 100_000),
    ]


def test_a_node_list_as_a_spreadsheet_saves_it(saved):
    text = "\ufeffOur nodes\r\n" + NODES.upper().replace(",", ";").replace("\n", "\r\n") + ";;;;\r\n"
    servers = load_compstore().topology(saved(text, "nodes.csv")).servers
    assert [(s.name, s.type.cpu, s.type.mem, s.type.gpu, s.type.gpu_model) for s in servers[::2]] == [
        ("CPU", 32_000, GIB, 0, None),
        ("V100", 8000, GIB, 2000, "V100"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NODES.replace("32000", "32 cores"), "nodes.csv:2: cpu_milli should be a whole number"),
        (NODES.replace("v100", "t4"), "nodes.csv:4: each node needs a name of its own"),
        (PODS, "nodes.csv:1: a node list needs a header with sn"),
        (NODES + "Total,48000,3072,3,\n", "nodes.csv:5: .* a row of totals"),
    ],
)
def test_a_wrong_node_list_is_refused_at_its_line(saved, text, message):
    with pytest.raises(InputError, match=message):
        load_compstore().topology(saved(text, "nodes.csv"))


def test_a_shuffle_keeps_its_ports_and_sizes(saved):
    (row,) = read_log([saved("4 1\r\n\r\n1 10833 2 0 3 2 3:48.0 1:2\r\n")]).groups.to_dicts()
    assert (row["arrival"], row["tasks"], row["gang"]) == (10_833, 3, True)
    assert json.loads(row["traffic"]) == {
        "pattern": "shuffle",
        "senders": [0, 3],
        "receivers": [3, 1],
        "received": [48e6, 2e6],
    }


def test_sacct_gives_a_task_for_each_node_and_counts_what_did_not_run(saved):
    log = read_log([saved(SACCT)])
    assert log.groups.select(
        "job", "tenant", "arrival", "duration", "tasks", "cpu", "mem", "gpu", "gang"
    ).rows() == [
        ("7", "ann", 60_000, 86_430_000, 2, 4000, 32 * GIB, 2000, True),
        ("8_1", "bob", 120_000, 10_000, 1, 1000, 1.5 * GIB, 0, False),
    ]
    assert log.skipped == {"never started": 2, "never ended": 1}


def test_sacct_in_aligned_columns_and_without_nodes(saved):
    rows = read_log([saved(ALIGNED)]).groups.select("arrival", "duration", "tasks", "mem", "parallel").rows()
    assert rows == [(5000, 93_603_000, 256, 2 * GIB, True)]


def test_overlapping_sacct_files_count_each_job_once(saved):
    later = SACCT.replace("Unknown|RUNNING", "2024-03-01T00:04:00|COMPLETED")
    log = read_log([saved(SACCT), saved(later, "later.txt")])
    assert (log.groups["job"].to_list(), log.skipped["repeated job"]) == (["7", "8_1", "11"], 2)


def test_sacct_fields_that_are_not_read_are_named(saved):
    text = 'JobID|JobName|Submit|ElapsedRaw|NCPUS|\n1|a"b|1709251260|5|2|\n2|a|b|1709251260|5|2|\n'
    with pytest.warns(InputWarning, match="ignored: JobName"):
        log = read_log([saved(text)])
    assert (log.groups["arrival"].to_list(), log.skipped) == ([60_000], {"wrong number of fields": 1})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NODES, "node list .* is for --topology"),
        (PODS.replace("Burstable", "Gold"), ":5: qos should be LS"),
        ("4 2\n1 0 1 0 1 1:1\n2 0 2 0 1 1:1\n", ":3: it announces 2 mappers, and lists 1"),
        ("4 1\n1 0 1 0 1 4:1\n", ":2: there is no port 4"),
        ("4 2\n1 0 1 0 1 1:1\n2 0 1 0 1\n", ":3: a shuffle should be"),
        (
            "JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n",
            "lacks Submit; Elapsed or .* --format=",
        ),
        (SACCT.replace("2024-03-01T00:01:00", "01/03/24 00:01"), ":2: Submit should be such as 2024"),
        (ALIGNED.replace("12          ", "1234567_123+"), ":3: JobID is cut short"),
    ],
)
def test_a_wrong_trace_is_refused_at_its_line(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_log([saved(text)])


def test_the_published_files(shared):
    pods = read_log([shared / "data/gpu/openb_pod_list_default.csv.gz"])
    assert (len(pods.groups), pods.skipped) == (8152 - 897, {"never started": 897})
    nodes = load_compstore().topology(shared / "data/gpu/openb_node_list_all_node.csv")
    gpus = sum(server.type.gpu for server in nodes.servers)
    assert (len(nodes.servers), len(nodes.server_types), gpus) == (1523, 27, 6_212_000)
    shuffles = [*map(json.loads, read_log([shared / "data/coflow/FB2010-1Hr-150-0.txt"]).groups["traffic"])]
    assert sum(len(each["senders"]) * len(each["receivers"]) for each in shuffles) == 706_397
    assert round(sum(sum(each["received"]) for each in shuffles) / 1e12, 1) == 35.5
