"""What happened to one job of a stored run, in sentences: `hire explain JOB --result DIR`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from polars import col

from hire.common.errors import InputError, unknown
from hire.common.units import counted
from hire.common.words import listed
from hire.sim.results.store import Result, TableName

Row = Mapping[str, Any]
_MOST_BATCHES = 4
"""A group whose tasks started, or ended, at more times than this has one event for all of them."""
_MOST_SUGGESTED = 20_000
_LEAST_WAIT_MS = 1000
"""A shorter wait is no event."""
_AMOUNTS = re.compile(r"it needs .*")
_ORDER = ("ends", "refused", "given-up", "chosen", "moved", "starts", "waits")
"""Of the events of one millisecond."""
_FATES = {
    "finished": "finished",
    "killed": "killed by the policy",
    "lost": "lost to a failure",
    "beaten": "ended, since another run of the same task finished first",
}


class Event(NamedTuple):
    time_ms: int
    event: str
    group: str | None
    text: str


class Wait(NamedTuple):
    """A stretch for which a group waited for one cause. The amounts in `reason` are those at its start."""

    group: str
    time_ms: int
    length_ms: int
    reason: str

    @property
    def event(self) -> Event:
        text = f"{self.group} waits {seconds(self.length_ms)}: {self.reason}"
        return Event(self.time_ms, "waits", self.group, text)


def job_story(result: Result, job: str) -> dict[str, Any]:
    """What `hire explain --result --json` prints."""
    if not (found := stories(result, [job])):
        names = result.read("jobs", lambda jobs: jobs.select("job").head(_MOST_SUGGESTED))["job"]
        raise InputError(f"{result.directory}: {unknown('job', job, names)}")
    return found[job]


def stories(result: Result, jobs: Sequence[str]) -> dict[str, dict[str, Any]]:
    """`job_story`, for those of the jobs that the run has."""

    def rows(name: TableName) -> dict[str, list[Row]]:
        return _by(result.read(name, lambda table: table.filter(col("job").is_in(jobs))).to_dicts(), "job")

    groups, moves = rows("groups"), rows("moves")
    tasks, reasons = (rows("tasks"), rows("reasons")) if result.detailed else (_by([], "job"),) * 2
    told = {}
    for name, (job, *_) in rows("jobs").items():
        waits = list(_waits(reasons[name], groups[name]))
        choices = [row for row in reasons[name] if row["group"] is None]
        events = [
            *(wait.event for wait in waits if wait.length_ms >= _LEAST_WAIT_MS),
            *map(_choice_event, choices),
            *_task_events(tasks[name]),
            *map(_move_event, moves[name]),
        ]
        events.sort(key=lambda event: (event.time_ms, _ORDER.index(event.event)))
        told[name] = {
            **{key: job[key] for key in ("job", "state", "arrival_ms", "end_ms")},
            "detailed": result.detailed,
            "summary": list(_summary(job, groups[name], waits, choices, result.detailed)),
            "events": [event._asdict() for event in events],
        }
    return told


def seconds(ms: float) -> str:
    return f"{ms / 1000:,.3f}".rstrip("0").removesuffix(".") + " s"


def _by(rows: Iterable[Row], key: str) -> dict[Any, list[Row]]:
    found = defaultdict(list)
    for row in rows:
        found[row[key]].append(row)
    return found


def _summary(
    job: Row, groups: list[Row], waits: list[Wait], choices: list[Row], detailed: bool
) -> Iterator[str]:
    outcome = {
        "finished": f"finished {seconds((job['end_ms'] or 0) - job['arrival_ms'])} later",
        "running": "was still running when the run ended",
        "waiting": "was still waiting when the run ended",
        "rejected": f"was rejected: {job['reason']}",
    }[job["state"]]
    yield f"{job['job']} arrived at {seconds(job['arrival_ms'])} and {outcome}."
    if waited := [group for group in groups if group["latency_ms"] is not None and not group["dead"]]:
        longest = max(waited, key=lambda group: group["latency_ms"])
        yield _longest_wait(longest, waits, detailed) if longest["latency_ms"] else "It never waited."
    if job["composites"] and job["state"] != "rejected":
        yield f"On switches: {job['served']} of {counted(job['composites'], 'composite')}."
    for rows in _by(choices, "composite").values():
        chosen = [row["flavor"] for row in rows if row["event"] == "chosen"]
        last = {row["flavor"]: row["reason"] for row in rows if row["reason"]}
        if chosen[-1:] == ["server"]:
            causes = "; ".join(f"{flavor}: {reason}" for flavor, reason in last.items())
            yield f"{rows[0]['composite']} went to servers ({causes})."
    if not detailed:
        yield "For the reasons and the machines, run it again with --detail."


def _cause(reason: str | None) -> str | None:
    return reason and _AMOUNTS.sub("it lacks room", reason)


def _waits(reasons: list[Row], groups: list[Row]) -> Iterator[Wait]:
    """One ends when its cause changes, when the last task is placed, or when another flavor is chosen."""
    ends = {row["group"]: row["arrival_ms"] + row["latency_ms"] for row in groups if not row["dead"]}
    chosen = _by((row for row in reasons if row["event"] == "chosen"), "composite")
    for group, rows in _by((row for row in reasons if row["group"] is not None), "group").items():
        rows = sorted(rows, key=lambda row: row["time_ms"])
        last = rows[-1]
        later = (each["time_ms"] for each in chosen[last["composite"]] if each["time_ms"] > last["time_ms"])
        end = ends.get(group, next(later, last["time_ms"]))
        firsts = [next(alike) for _, alike in groupby(rows, lambda row: _cause(row["reason"]))]
        for row, until in zip(firsts, [*(row["time_ms"] for row in firsts[1:]), end], strict=True):
            if row["event"] == "waits":
                yield Wait(group, row["time_ms"], max(until - row["time_ms"], 0), row["reason"])


def _longest_wait(group: Row, waits: list[Wait], detailed: bool) -> str:
    """With the cause that stood for longest."""
    text = f"The longest wait was that of {group['group']}: {seconds(group['latency_ms'])}"
    text += " until its last task started" if group["started"] >= group["tasks"] else " and more"
    own = [wait for wait in waits if wait.group == group["group"] and wait.time_ms >= group["arrival_ms"]]
    if not own:
        return text + (", for the scheduler's next round to end." if detailed else ".")
    lengths: Counter[str | None] = Counter()
    for wait in own:
        lengths[_cause(wait.reason)] += wait.length_ms
    ((cause, length),) = lengths.most_common(1)
    reason = next(wait.reason for wait in own if _cause(wait.reason) == cause)
    return f"{text}. The cause of {seconds(length)} of that: {reason}."


def _choice_event(row: Row) -> Event:
    text = {
        "refused": "{composite} does not get {flavor}: {reason}",
        "given-up": "{composite} gives up {flavor}: {reason}",
        "chosen": "{composite} runs on servers" if row["flavor"] == "server" else "{composite} gets {flavor}",
    }[row["event"]]
    return Event(row["time_ms"], row["event"], row["group"], text.format_map(row))


def _move_event(row: Row) -> Event:
    target = "other switches" if row["source"] == row["target"] else row["target"]
    text = f"{row['composite']} moves from {row['source']} to {target}, because {row['reason']}"
    return Event(row["time_ms"], "moved", None, text)


def _task_events(tasks: list[Row]) -> Iterator[Event]:
    for group, rows in _by(tasks, "group").items():
        for time, tasks_on, span in _batches(rows, "start_ms"):
            yield Event(time, "starts", group, f"{group} starts {tasks_on}{span}")
        for fate, ended in _by(rows, "fate").items():
            for time, tasks_on, span in _batches(ended, "end_ms") if fate in _FATES else ():
                yield Event(time, "ends", group, f"{group}: {tasks_on} {_FATES[fate]}{span}")


def _batches(rows: list[Row], time: str) -> Iterator[tuple[int, str, str]]:
    """Such as "3 tasks on h1 and h2", for each value of the column `time`, and words on how long it took."""
    batches = dict(sorted(_by(rows, time).items()))
    span = ""
    if len(batches) > _MOST_BATCHES:
        span, batches = f", over the next {seconds(max(batches) - min(batches))}", {min(batches): rows}
    for at, batch in batches.items():
        machines = listed(row["machine"] for row in batch)
        yield at, f"{counted(sum(row['tasks'] for row in batch), 'task')} on {machines}", span
