"""The scenarios, by name."""

from collections.abc import Callable
from functools import partial

from hire.common.types import Json
from hire.demo.faults import faults
from hire.demo.stage import Stage
from hire.demo.workloads import WORKLOADS, Outcome, compare, composite_for, exercise

WEB = {"template": "server", "implementations": {"server": {"containers": 4, "cpu": 2, "mem": "4GB"}}}
WIDEST = 32


def _tenant(stage: Stage, name: str, **services: tuple[str, Json]) -> dict[str, tuple[Json, Outcome]]:
    """Submits four web servers with the given composites behind them, and sends traffic to each."""
    composites = {"web": WEB} | {part: composite for part, (_, composite) in services.items()}
    connections = [["web", part] for part in services]
    placed = stage.submit(
        {"name": name, "tenant": name, "composites": composites, "connections": connections}
    )
    return {
        part: (placed[part], exercise(stage, f"{name}/{part}", service, placed[part]["implementation"]))
        for part, (service, _) in services.items()
    }


def _context(stage: Stage, switch: str) -> tuple[int, int]:
    """The stages that the ledger charges as shared, and the context entries that the switch really holds."""
    entries = stage.cluster.entries(switch)["actual"]
    stages = stage.cluster.status()["switches"][switch]["shared"]["stages"]
    return stages, sum(entry["table"] == "contexts" for entry in entries)


def sharing(stage: Stage) -> None:
    racks = min(stage.room_for("netcache", "tor"), WIDEST) or 1

    def cache(switches: int, sram: str) -> tuple[str, Json]:
        return "netcache", composite_for("netcache", switches=switches, sram=sram, locality="tor")

    stage.scene("A shop asks for a cache and locks, and a training job for aggregation")
    shop = _tenant(stage, "shop", cache=cache(1, "6MB"), locks=("netchain", composite_for("netchain")))
    tree = composite_for("sharp", switches=min(3, stage.room_for("sharp")) or 1)
    train = _tenant(stage, "train", gradients=("sharp", tree))
    for service, (placed, _) in zip(
        ("netcache", "netchain", "sharp"), [*shop.values(), *train.values()], strict=True
    ):
        if not (placed["reason"] or "").startswith("even on an empty cluster"):
            where = ", ".join(placed["switches"]) or placed["reason"]
            stage.check(f"{service} runs on switches", service, placed["implementation"] == service, where)
    stage.show()
    if not shop["cache"][0]["switches"]:
        stage.say("This topology has no rack switch for NetCache, so there is nothing to share.")
        return
    switch = shop["cache"][0]["switches"][0]

    stage.scene("A blog wants a cache in every rack, with the same keys, and shares the shop's stages")
    before = _context(stage, switch)
    blog = _tenant(stage, "blog", cache=cache(racks, "6MB"))
    shares = switch in blog["cache"][0]["switches"] and _context(stage, switch) == before
    detail = (
        f"{switch} holds two caches, with {before[0]} shared stages and {before[1]} context entries as before"
    )
    stage.check("the second tenant shares", "netcache", shares, detail)

    stage.scene("An ad service wants more SRAM than is left, and runs on servers")
    placed, on_servers = _tenant(stage, "ads", cache=cache(racks, "11MB"))["cache"]
    stage.check(
        "what does not fit falls back", "server", not placed["switches"], placed["reason"] or "it fitted"
    )
    compare(stage, "netcache", shop["cache"][1], on_servers)
    stage.show()

    stage.scene("The tenants leave, and the last cache takes the shared context with it")
    for name in ("ads", "train", "shop"):
        stage.cancel(name)
    kept = _context(stage, switch)
    stage.cancel("blog")
    after = _context(stage, switch)
    detail = (
        f"{switch} has {kept[0]} shared stages and {kept[1]} context entries, then {after[0]} and {after[1]}"
    )
    stage.check("the last departure frees the context", "netcache", all(kept) and not any(after), detail)
    stage.check_clean()


def one_service(service: str, stage: Stage) -> None:
    stage.scene(f"{service} on switches, beside the same on servers alone")
    flavors = {"inc": composite_for(service, service), "plain": composite_for(service, "server")}
    ran = _tenant(stage, service, **{part: (service, composite) for part, composite in flavors.items()})
    compare(stage, service, ran["inc"][1], ran["plain"][1])
    stage.show()
    stage.cancel(service)
    stage.check_clean()


def all_services(stage: Stage) -> None:
    stage.scene("Nine tenants, one for each service, all live at once")
    for service in WORKLOADS:
        composites = {"inc": composite_for(service, service), "plain": composite_for(service, "server")}
        stage.submit({"name": service, "tenant": service, "composites": composites})
    for service in WORKLOADS:
        stage.scene(service)
        on_switches = exercise(stage, f"{service}/inc", service, service)
        compare(stage, service, on_switches, exercise(stage, f"{service}/plain", service, "server"))
    stage.show()
    stage.scene("They leave")
    for service in WORKLOADS:
        stage.cancel(service)
    stage.check_clean()


SCENARIOS: dict[str, Callable[[Stage], None]] = {
    "sharing": sharing,
    "all-services": all_services,
    "faults": faults,
    **{service: partial(one_service, service) for service in WORKLOADS},
}
