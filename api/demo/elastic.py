"""The scenario in which a cache moves up, down and up again under traffic."""

from hire.common.errors import HireError
from hire.common.types import Json
from hire.controlplane.lifecycle.catalogue import MAX_SWITCHES
from hire.demo.context import DemoContext
from hire.demo.steady import KEYS, PATIENCE_S, SteadyTraffic, eventually, under_traffic
from hire.demo.workloads import composite_for


def _scarce_tier(demo: DemoContext) -> str:
    """The one with the fewest switches that can run a cache."""
    tiers = [tier for tier in ("core", "agg", "tor") if 0 < demo.room_for("netcache", tier) <= MAX_SWITCHES]
    if not tiers:
        raise HireError(f"this scenario needs a tier with 1 to {MAX_SWITCHES} switches that run netcache")
    return min(tiers, key=lambda tier: demo.room_for("netcache", tier))


def _rush(demo: DemoContext, name: str, tier: str) -> None:
    """Submits a request of high priority for all the tier's SRAM, and returns once it is live."""
    sram = min(
        s["capacity"]["sram_bytes"] for s in demo.cluster.status()["switches"].values() if s["tier"] == tier
    )
    whole = {"switches": demo.room_for("netcache", tier), "sram": f"{sram}B", "locality": tier}
    composites = {"cache": {"template": "cache", "implementations": {"netcache": whole}}}
    demo.cluster.submit({"name": name, "tenant": name, "priority": "high", "composites": composites})
    if not eventually(lambda: demo.cluster.request(name)["live"]):
        raise HireError(f"the policy made no room for {name}: {demo.cluster.request(name)['reason']}")


def _place(end: Json) -> str:
    switches = ", ".join(end["switches"])
    return f"{end['implementation']} on {switches}" if switches else f"servers {', '.join(end['servers'])}"


def _await_move(demo: DemoContext, traffic: SteadyTraffic, title: str, implementation: str) -> None:
    seen = demo.results["moves"]
    if not eventually(lambda: len(traffic.pauses_ms) > len(seen)):
        raise HireError(f"the policy did not move the cache within {PATIENCE_S} s")
    flows, shop = traffic.makes_progress(KEYS), demo.cluster.request("shop", wait=PATIENCE_S)
    move = shop["moves"][-1] | {"client_pause_ms": round(traffic.pauses_ms[-1])}
    seen.append(move)
    demo.collect_rounds()
    arrived = move["to"]["implementation"] == implementation and not move["error"]
    detail = f"from {_place(move['from'])} to {_place(move['to'])}, because {move['reason']}"
    demo.check(title, "netcache", arrived, detail)
    kept = flows and not traffic.wrong and not shop["composites"]["cache"]["state_lost"]
    pauses = f"closed for {move['pause_ms']} ms; its client waited {move['client_pause_ms']} ms"
    demo.check("its data came along", "netcache", kept, f"{len(traffic.acknowledged)} keys, {pauses}")


def elastic(demo: DemoContext) -> None:
    tier = _scarce_tier(demo)
    demo.results["moves"] = []
    demo.scene(f"A sale has all SRAM of the {tier} switches, so a shop's cache starts on servers")
    _rush(demo, "sale", tier)
    composites = {"cache": composite_for("netcache", sram="6MB", locality=tier)}
    placed = demo.submit({"name": "shop", "tenant": "shop", "movable": True, "composites": composites})[
        "cache"
    ]
    demo.check(
        "the cache starts on servers", "server", not placed["switches"], placed["reason"] or "it fitted"
    )
    with under_traffic(demo, ["shop/cache"], demo.topology.servers[-1].name) as traffic:
        traffic.makes_progress(KEYS)
        demo.scene("The sale ends, while the shop writes and reads")
        demo.cancel("sale")
        _await_move(demo, traffic, "the cache moves up", "netcache")
        demo.scene("A launch of high priority needs those switches")
        _rush(demo, "launch", tier)
        _await_move(demo, traffic, "the cache moves down", "server")
        demo.show()
        demo.scene("The launch ends")
        demo.cancel("launch")
        _await_move(demo, traffic, "the cache moves up again", "netcache")
    demo.scene("The outcome")
    detail = f"{traffic.steps} writes acknowledged, {traffic.wrong} stale or wrong reads"
    demo.check("no acknowledged write was lost", "netcache", not traffic.wrong, detail)
    demo.results["inc_time_share"] = share = demo.show()["inc_time_share"]
    demo.say(f"\nOf the switch-seconds that the three wanted, they had {share:.0f} %.")
    demo.cancel("shop")
    demo.check_clean()
