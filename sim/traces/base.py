"""What a trace format provides, and the log that its reader fills. formats.py lists the formats."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import polars as pl

from hire.sim.traces.files import Text
from hire.sim.traces.rows import ROWS
from hire.sim.traces.tables import TableLayout

FIRST_MONDAY = 4 * 86_400
"""The start of 5 January 1970, in Unix time."""


@dataclass(frozen=True)
class Calendar:
    """Converts a log's times to the local time of its users."""

    unix_start: int
    zone: str | None
    utc_offset: int

    def since_a_monday(self, seconds: pl.Series) -> pl.Series:
        unix = seconds + self.unix_start
        if self.zone:
            local = (unix * 1000).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(self.zone)
            return local.dt.replace_time_zone(None).dt.epoch("s") - FIRST_MONDAY
        return unix + self.utc_offset - FIRST_MONDAY


@dataclass
class Log:
    """The task groups of a window of some trace files, in the schema `ROWS`. Times are in ms.

    The fields after `start` describe the whole files, whatever the window.
    """

    groups: pl.DataFrame = field(default_factory=ROWS.to_frame)
    start: int = 0
    formats: list[str] = field(default_factory=list)
    rows: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    """Rows, by reason."""
    skipped_jobs: int = 0
    synthetic: bool = False
    calendar: Calendar | None = None
    cores: float | None = None
    """The size of the cluster that the log comes from."""

    def on_the_clock(self, seconds: pl.Series) -> pl.Series:
        """Trace times as seconds since a Monday began. Without a calendar, time 0 stands in for that."""
        return self.calendar.since_a_monday(seconds) if self.calendar else seconds


@dataclass(frozen=True)
class TraceFormat:
    """How to recognise and read one kind of trace file."""

    name: str
    """For `--format`."""
    read: Callable[[Text, Log, bool], Iterable[pl.DataFrame]]
    """Gives blocks of rows that `rows.shaped` made, and may note what else the file says in the log.
    The last argument asks for the cleaning of `--preset paper`."""
    recognises: Callable[[Text, TableLayout], bool]
    """Whether a header or another mark in the first lines names this format."""
    row_pattern: str | None = None
    """For a table with no header: a regular expression over `TableLayout.kinds`."""
    local_job_names: bool = False
    """Whether the same job name in two files means two jobs."""
    finish: Callable[[pl.DataFrame, Log, bool], pl.DataFrame] | None = None
    """A last step that needs whole jobs. It gets the groups of the window."""
