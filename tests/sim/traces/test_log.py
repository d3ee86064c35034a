"""Windows, blocks and archives, and files as people save them."""

import gzip
import tarfile
from random import Random

import pytest
from trace_files import BATCH_HEADER, container, read_lines, swf_job, task, write

from hire.common.errors import InputError
from hire.sim.traces import files, log
from hire.sim.traces.log import read_log

ROWS = [task("M1", "a"), task("R2_1", "a", 15), task("M1", "b", 30, 35), task("M1", "c", cpu="", mem="")]
PLAIN = "".join(f"{row}\n" for row in ROWS)


def backwards(text):
    return "\n".join(",".join(line.split(",")[::-1]) for line in text.splitlines())


SAVED = {
    "header": f"{BATCH_HEADER}\n{PLAIN}",
    "header in other words": f"name,n,job,type,state,from,to,cpu,memory\n{PLAIN}",
    "title and capitals": f"My trace,,,,,,,,\n\n{BATCH_HEADER.upper().replace('_', ' ')}\n{PLAIN}",
    "columns in another order": backwards(f"{BATCH_HEADER}\n{PLAIN}"),
    "row numbers": f",{BATCH_HEADER}\n" + "".join(f"{i},{row}\n" for i, row in enumerate(ROWS)),
    "pandas": ",0,1,2,3,4,5,6,7,8\n" + "".join(f"{i},{row}\n" for i, row in enumerate(ROWS)),
    "R": f"{','.join(f'V{i}' for i in range(1, 10))}\n{PLAIN}",
    "header as a comment": f"# from Monday, 1 May, by Ann, for Bob\n# {BATCH_HEADER}\n{PLAIN}",
    "a title with commas": f"Jobs, tasks, CPU, and memory,,,,,\n{BATCH_HEADER}\n{PLAIN}",
    "comment and header": f"# tasks, times, cpu, memory\n{BATCH_HEADER}\n{PLAIN}",
    "two files joined": "\n".join([BATCH_HEADER, *ROWS[:2], BATCH_HEADER, *ROWS[2:]]),
    "Windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "empty rows": "\n" + PLAIN.replace("\n", "\n\n,,,,,,,,\n"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "tabs": PLAIN.replace(",", "\t"),
    "spaces": PLAIN.replace(",", ", "),
    "quotes": "\n".join('"' + row.replace(",", '","') + '"' for row in ROWS),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same(tmp_path, form):
    (path := tmp_path / "saved").write_bytes(SAVED[form].encode())
    saved, plain = read_log([path]), read_lines(tmp_path, ROWS)
    assert (saved.groups.rows(), saved.rows, saved.skipped) == (plain.groups.rows(), 4, {"no usable cpu": 1})


def test_archives_are_told_by_content_and_may_hold_several_tables(tmp_path):
    batch, containers = write(tmp_path / "b", ROWS), write(tmp_path / "c", [container("c_1", 0)])
    with tarfile.open(archive := tmp_path / "all", "w:gz") as tar:
        for path in (batch, containers, write(tmp_path / "._b", ["\0"])):
            tar.add(path, f"data/{path.name}")
    (zipped := tmp_path / "zipped").write_bytes(gzip.compress(batch.read_bytes()))
    assert read_log([archive]).groups.rows() == read_log([zipped, containers]).groups.rows()
    assert read_log([archive]).groups["job"].to_list() == ["a", "a", "b", "app"]

    whole = archive.read_bytes()
    for damaged in (whole[:-30], whole[:-8] + bytes(8)):
        archive.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged or was not downloaded whole"):
            read_log([archive])


def test_a_window_holds_whole_jobs_by_their_first_arrival_and_includes_its_end(tmp_path):
    lines = [task("M1", "early", 19), task("M2", "early", 25, 26), task("M1", "late", 31, 40)]
    lines += [task("M1", "first", 20), task("M1", "last", 30, 31), task("M2", "last", 99, 100)]
    groups = read_lines(tmp_path, lines, start=20_000, duration=10_000).groups
    assert groups["job"].to_list() == ["first", "last", "last"]
    with pytest.raises(InputError, match="arrivals run from 19 s to 99 s"):
        read_lines(tmp_path, lines, start=200_000)


def test_small_compressed_blocks_change_nothing(tmp_path, monkeypatch):
    random = Random(0)
    lines = [task(f"M{i}", f"j{random.randrange(40)}", random.randrange(100), 100) for i in range(300)]
    at_once = read_lines(tmp_path, lines, start=5000, duration=10_000)
    monkeypatch.setattr(files, "HEAD", 600)
    monkeypatch.setattr(files, "BLOCK", 2000)
    monkeypatch.setattr(log, "LARGE_BLOCK", 1)
    in_blocks = read_lines(tmp_path, lines, start=5000, duration=10_000)
    assert at_once.skipped_jobs > 0
    assert (in_blocks.groups.rows(), in_blocks.skipped) == (at_once.groups.rows(), at_once.skipped)
    with pytest.raises(InputError, match="trace:303: plan_cpu should be a plain number"):
        read_lines(tmp_path, [BATCH_HEADER, "", *lines, task(cpu="lots")])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"6457,6533,3,4,15740,Terminated,50,0.007956", "batch_task of Alibaba's 2017 trace"),
        (b"41562,41618,120,686,299,Terminated,1,1,1.5,0.29,,", "batch_instance of Alibaba's 2017"),
        (b"0,Create,10,157,4,0.042409,0.034085,40|41|42|43,", "container_event of Alibaba's 2017"),
        (b"0,1148,add,,64,0.689970,1", "server_event of Alibaba's 2017"),
        (b"ins_1,M1,j_1,1,Terminated,10,20,m_2,1,1,13,16,0.69,0.7", "batch_instance of Alibaba's 2018"),
        (b"m_1932,386640,41,92,,,43.04,33.08,5", "machine_usage"),
        (b"c_1,m_2556,10,22,73,,,,0.1,0.1,4", "container_usage"),
        (b"<!DOCTYPE html><p>Not found", "HTML"),
        (b'{"name": "shop"}', "JSON"),
        (b"name: shop\ncomposites: {}", "YAML, but not a workload model"),
        (b"version: 1\narrivals: {}", "a workload model, not a trace"),
        (b"a,b,c,d\n1,2,x,y", "some other table, of 4 columns"),
        (b"", "an empty file"),
        (b"PAR1\0", "Parquet"),
        (b"\x7fELF\0", "a binary file"),
        (PLAIN.encode("utf-16"), "UTF-16"),
        (b"x" * 200_000, "longer than"),
        (BATCH_HEADER.encode(), "no jobs in it"),
        (task(end=0).encode(), r"no row can be used: never ended \(1\)"),
        (BATCH_HEADER.replace(",plan_cpu", "").encode(), "the header lacks plan_cpu"),
        (f"{PLAIN}{task(mem='0,5')}".encode(), ":5: this row has more than the 9 columns"),
        (b"M1;2;j;1;Terminated;86.400;86.500;50;0,5", "such as 1234,5, not '86.400'"),
        (f'{PLAIN}"{PLAIN}'.encode(), "stray"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_told_what_it_looks_like(tmp_path, content, message):
    (path := tmp_path / "wrong.csv").write_bytes(content)
    with pytest.raises(InputError, match=f"wrong.csv.*{message}"):
        read_log([path])


def test_a_format_that_is_given_does_not_disguise_a_file(tmp_path):
    with pytest.raises(InputError, match="looks like swf, not batch-task"):
        read_lines(tmp_path, [swf_job()], format="batch-task")
    numbered = [task(name="1")]
    assert read_lines(tmp_path, numbered, format="batch-task").groups["group"].to_list() == ["1"]


def test_a_trace_typed_by_hand_needs_four_columns(tmp_path):
    lines = ["Job,Arrival s,Duration s,Cores,Priority", "db,0,,0.5,High", "etl,1.5,60,2,", "bad,2,60,0,"]
    read = read_lines(tmp_path, lines)
    assert read.groups.select("job", "high_priority", "arrival", "duration", "tasks", "cpu").rows() == [
        ("db", True, 0, None, 1, 500),
        ("etl", False, 1500, 60_000, 1, 2000),
    ]
    assert (read.skipped, read.synthetic) == ({"no usable cpu": 1}, False)
    with pytest.raises(InputError, match=":5: priority should be high or low"):
        read_lines(tmp_path, [*lines, "x,1,1,1,urgent"])
    with pytest.raises(InputError, match="has version 2"):
        read_lines(tmp_path, ["# hire-trace 2", *lines])
