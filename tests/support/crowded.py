"""A recording of thirty requests with long names on fat-tree:8, which has only the scheduler's calls."""

from live import one

from hire.scheduler.framework.loading import PolicyChoice
from hire.scheduler.live.recording import RecordingScheduler, opening_line
from hire.scheduler.live.report import settle_in_turn
from hire.scheduler.requests.compstore import load_compstore
from hire.scheduler.requests.parsing import parse_request


def crowded_recording(path):
    store, policy = load_compstore(), PolicyChoice()
    topology = store.topology("fat-tree:8")
    lines = [opening_line(topology, store, policy)]
    scheduler = RecordingScheduler(topology, store, policy.load_live(), lambda _: None, lines.append)
    cache = {"netcache": {"sram": "12MB", "locality": "tor"}}
    names = [f"recommendation-engine-for-the-european-storefront-{i}" for i in range(30)]
    settle_in_turn(scheduler, [parse_request(one(name, "cache", cache), store) for name in names])
    path.write_text("".join(lines))
    return path
