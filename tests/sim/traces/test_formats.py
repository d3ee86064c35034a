"""A new format needs only its entry in `FORMATS`."""

import polars as pl

from hire.sim.traces import formats
from hire.sim.traces.base import TraceFormat
from hire.sim.traces.log import read_log
from hire.sim.traces.rows import shaped


def read_ticks(text, log, paper):
    log.cores = 8
    for _, block in text.blocks(skip=1):
        table = pl.DataFrame({"at": [int(word) for word in block.split()]})
        ones = dict.fromkeys(("group", "duration", "tasks", "cpu", "mem"), pl.lit(1))
        yield shaped(table, job="at", arrival="at", **ones)


def test_a_listed_format_is_recognised_read_and_cut_to_the_window(tmp_path, monkeypatch):
    ticks = TraceFormat("ticks", read_ticks, lambda text, _: text.head.startswith("ticks"))
    monkeypatch.setitem(formats.FORMATS, ticks.name, ticks)
    (path := tmp_path / "log").write_text("ticks\n10\n20\n30\n")
    log = read_log([path], start=15)
    assert (log.formats, log.cores, log.groups["arrival"].to_list()) == (["ticks"], 8, [20, 30])
    assert formats.check_format("ticks") == "ticks"
