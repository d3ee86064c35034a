"""The scenarios, by name."""

from collections.abc import Callable
from functools import partial

from hire.common.types import Json
from hire.demo.context import DemoContext
from hire.demo.elastic import elastic
from hire.demo.faults import faults
from hire.demo.workloads import WORKLOADS, WorkloadResult, compare, composite_for, exercise
from hire.scheduler.defaults import DEFAULT_POLICY
from hire.scheduler.framework.loading import load_policy
from hire.scheduler.live import report
from hire.scheduler.live.scheduler import LiveScheduler
from hire.scheduler.requests.compstore import load_compstore
from hire.scheduler.requests.parsing import parse_request

WEB = {"template": "server", "implementations": {"server": {"containers": 4, "cpu": 2, "mem": "4GB"}}}
WIDEST = 32


def _tenant(
    demo: DemoContext, name: str, **services: tuple[str, Json]
) -> dict[str, tuple[Json, WorkloadResult]]:
    """Submits four web servers with the given composites behind them, and sends traffic to each."""
    composites = {"web": WEB} | {part: composite for part, (_, composite) in services.items()}
    connections = [["web", part] for part in services]
    placed = demo.submit({"name": name, "tenant": name, "composites": composites, "connections": connections})
    return {
        part: (placed[part], exercise(demo, f"{name}/{part}", service, placed[part]["implementation"]))
        for part, (service, _) in services.items()
    }


def _context(demo: DemoContext, switch: str) -> tuple[int, int]:
    """The stages that the ledger charges as shared, and the context entries that the switch really holds."""
    entries = demo.cluster.entries(switch)["actual"]
    stages = demo.cluster.status()["switches"][switch]["shared"]["stages"]
    return stages, sum(entry["table"] == "contexts" for entry in entries)


def _fits_an_empty_cluster(demo: DemoContext, service: str, composite: Json) -> bool:
    """Whether the topology could hold the composite's INC flavor with no other tenant there."""
    inc_only = composite | {"implementations": {service: composite["implementations"][service]}}
    store = load_compstore()
    scheduler = LiveScheduler(demo.topology, store, load_policy(DEFAULT_POLICY))
    report.settle_in_turn(
        scheduler, [parse_request({"name": "alone", "composites": {"inc": inc_only}}, store)]
    )
    return bool(report.report(scheduler)["requests"][0]["state"] != "rejected")


def sharing(demo: DemoContext) -> None:
    racks = min(demo.room_for("netcache", "tor"), WIDEST) or 1

    def cache(switches: int, sram: str) -> tuple[str, Json]:
        return "netcache", composite_for("netcache", switches=switches, sram=sram, locality="tor")

    demo.scene("A shop asks for a cache and locks, and a training job for aggregation")
    for_shop = {"cache": cache(1, "6MB"), "locks": ("netchain", composite_for("netchain"))}
    shop = _tenant(demo, "shop", **for_shop)
    tree = "sharp", composite_for("sharp", switches=min(3, demo.room_for("sharp")) or 1)
    train = _tenant(demo, "train", gradients=tree)
    for (service, composite), (placed, _) in zip(
        [*for_shop.values(), tree], [*shop.values(), *train.values()], strict=True
    ):
        if _fits_an_empty_cluster(demo, service, composite):
            where = ", ".join(placed["switches"]) or placed["reason"]
            demo.check(f"{service} runs on switches", service, placed["implementation"] == service, where)
    demo.show()
    if not shop["cache"][0]["switches"]:
        demo.say("This topology has no rack switch for NetCache, so there is nothing to share.")
        return
    switch = shop["cache"][0]["switches"][0]

    demo.scene("A blog wants a cache in every rack, with the same keys, and shares the shop's stages")
    before = _context(demo, switch)
    blog = _tenant(demo, "blog", cache=cache(racks, "6MB"))
    shares = switch in blog["cache"][0]["switches"] and _context(demo, switch) == before
    detail = (
        f"{switch} holds two caches, with {before[0]} shared stages and {before[1]} context entries as before"
    )
    demo.check("the second tenant shares", "netcache", shares, detail)

    demo.scene("An ad service wants more SRAM than is left, and runs on servers")
    placed, on_servers = _tenant(demo, "ads", cache=cache(racks, "11MB"))["cache"]
    demo.check(
        "what does not fit falls back", "server", not placed["switches"], placed["reason"] or "it fitted"
    )
    compare(demo, "netcache", shop["cache"][1], on_servers)
    demo.show()

    demo.scene("The tenants leave, and the last cache takes the shared context with it")
    for name in ("ads", "train", "shop"):
        demo.cancel(name)
    kept = _context(demo, switch)
    demo.cancel("blog")
    after = _context(demo, switch)
    detail = (
        f"{switch} has {kept[0]} shared stages and {kept[1]} context entries, then {after[0]} and {after[1]}"
    )
    demo.check("the last departure frees the context", "netcache", all(kept) and not any(after), detail)
    demo.check_clean()


def one_service(service: str, demo: DemoContext) -> None:
    demo.scene(f"{service} on switches, beside the same on servers alone")
    flavors = {"inc": composite_for(service, service), "plain": composite_for(service, "server")}
    ran = _tenant(demo, service, **{part: (service, composite) for part, composite in flavors.items()})
    compare(demo, service, ran["inc"][1], ran["plain"][1])
    demo.show()
    demo.cancel(service)
    demo.check_clean()


def all_services(demo: DemoContext) -> None:
    demo.scene("Nine tenants, one for each service, all live at once")
    for service in WORKLOADS:
        composites = {"inc": composite_for(service, service), "plain": composite_for(service, "server")}
        demo.submit({"name": service, "tenant": service, "composites": composites})
    for service in WORKLOADS:
        demo.scene(service)
        on_switches = exercise(demo, f"{service}/inc", service, service)
        compare(demo, service, on_switches, exercise(demo, f"{service}/plain", service, "server"))
    demo.show()
    demo.scene("They leave")
    for service in WORKLOADS:
        demo.cancel(service)
    demo.check_clean()


SCENARIOS: dict[str, Callable[[DemoContext], None]] = {
    "sharing": sharing,
    "all-services": all_services,
    "faults": faults,
    "elastic": elastic,
    **{service: partial(one_service, service) for service in WORKLOADS},
}
