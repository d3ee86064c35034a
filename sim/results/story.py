"""What happened to one job of a stored run, in sentences: `hire explain JOB --result DIR`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
        events = [
            *map(_reason_event, reasons[name]),
            *_task_events(tasks[name]),
            *map(_move_event, moves[name]),
        ]
        events.sort(key=lambda event: (event.time_ms, _ORDER.index(event.event)))
        told[name] = {
            **{key: job[key] for key in ("job", "state", "arrival_ms", "end_ms")},
            "detailed": result.detailed,
            "summary": list(_summary(job, groups[name], reasons[name], result.detailed)),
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


def _summary(job: Row, groups: list[Row], reasons: list[Row], detailed: bool) -> Iterator[str]:
    outcome = {
        "finished": f"finished {seconds((job['end_ms'] or 0) - job['arrival_ms'])} later",
        "running": "was still running when the run ended",
        "waiting": "was still waiting when the run ended",
        "rejected": f"was rejected: {job['reason']}",
    }[job["state"]]
    yield f"{job['job']} arrived at {seconds(job['arrival_ms'])} and {outcome}."
    if waited := [group for group in groups if group["latency_ms"] is not None and not group["dead"]]:
        yield _longest_wait(max(waited, key=lambda group: group["latency_ms"]), reasons, detailed)
    if job["composites"] and job["state"] != "rejected":
        yield f"On switches: {job['served']} of {counted(job['composites'], 'composite')}."
    for rows in _by((row for row in reasons if row["group"] is None), "composite").values():
        chosen = [row["flavor"] for row in rows if row["event"] == "chosen"]
        last = {row["flavor"]: row["reason"] for row in rows if row["reason"]}
        if chosen[-1:] == ["server"]:
            causes = "; ".join(f"{flavor}: {reason}" for flavor, reason in last.items())
            yield f"{rows[0]['composite']} went to servers ({causes})."
    if not detailed:
        yield "For the reasons and the machines, run it again with --detail."


def _longest_wait(group: Row, reasons: list[Row], detailed: bool) -> str:
    """With the reason that stood for longest."""
    began, ended = group["arrival_ms"], group["arrival_ms"] + group["latency_ms"]
    text = f"The longest wait was that of {group['group']}: {seconds(group['latency_ms'])}"
    text += " until its last task started" if group["started"] >= group["tasks"] else " and more"
    waits = sorted((r["time_ms"], r["reason"]) for r in reasons if r["group"] == group["group"])
    waits = [(time, reason) for time, reason in waits if time >= began]
    if not waits:
        return text + (", for the scheduler's next round to end." if detailed else ".")
    lengths: Counter[str] = Counter()
    for (time, reason), (until, _) in zip(waits, [*waits[1:], (ended, "")], strict=True):
        lengths[reason] += until - time
    ((reason, length),) = lengths.most_common(1)
    return f"{text}. For {seconds(max(length, 0))} of that, {reason}."


def _reason_event(row: Row) -> Event:
    text = {
        "waits": "{group} waits: {reason}",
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
        for time, text in _batches(rows, "start_ms"):
            yield Event(time, "starts", group, f"{group} starts {text}")
        for fate, ended in _by(rows, "fate").items():
            for time, text in _batches(ended, "end_ms") if fate in _FATES else ():
                yield Event(time, "ends", group, f"{group}: {text} {_FATES[fate]}")


def _batches(rows: list[Row], time: str) -> Iterator[tuple[int, str]]:
    """Such as "3 tasks on h1 and h2", for each value of the column `time`."""
    batches = dict(sorted(_by(rows, time).items()))
    span = ""
    if len(batches) > _MOST_BATCHES:
        span, batches = f", over {seconds(max(batches) - min(batches))}", {min(batches): rows}
    for at, batch in batches.items():
        machines = listed(row["machine"] for row in batch)
        yield at, f"{counted(sum(row['tasks'] for row in batch), 'task')} on {machines}{span}"
