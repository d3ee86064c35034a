"""The scenario that kills the controller, a link and switches under traffic."""

from hire.common.errors import HireError
from hire.common.types import Json
from hire.demo.context import DemoContext
from hire.demo.steady import PATIENCE_S, SteadyTraffic, eventually, under_traffic
from hire.demo.workloads import composite_for


def _bank(demo: DemoContext) -> Json:
    return demo.cluster.request("bank")


def _controller_dies(demo: DemoContext, traffic: SteadyTraffic) -> None:
    demo.scene("kill -9 the controller")
    before = _bank(demo)["composites"]
    demo.cluster.kill_controller()
    demo.check(
        "traffic flows with no controller", None, traffic.makes_progress(), f"{traffic.steps} steps so far"
    )
    demo.cluster.start_controller()
    status = demo.cluster.status(wait=PATIENCE_S)
    written = sum(switch["entries_written"] for switch in status["switches"].values())
    same = (
        _bank(demo)["composites"] == before
        and traffic.makes_progress()
        and not written
        and not traffic.retransmitted
    )
    detail = f"{written} entries written, {traffic.retransmitted} packets retransmitted"
    demo.check("a new controller adopts the switches", None, same, detail)


def _link_dies(demo: DemoContext, traffic: SteadyTraffic, rack: str) -> None:
    """Cuts the very link by which the client's rack reaches the head of the chain."""
    head = _bank(demo)["composites"]["ledger"]["switches"][0]
    head_ip = next(e for e in demo.cluster.entries(head)["actual"] if e["table"] == "addresses")["match"][0]
    route = next(e for e in demo.cluster.entries(rack)["actual"] if e["match"] == [head_ip, 32])
    ports = demo.cluster.call("GET", "/v1/network")["switches"][rack]["ports"]
    other = next(name for name, port in ports.items() if [port] == route["arguments"])
    demo.scene(f"Cut the link {rack} - {other}, which carries the chain's writes")
    demo.cluster.testbed.set_link(rack, other, up=False)
    seen = eventually(lambda: {rack, other} in map(set, demo.cluster.status()["broken_links"]))
    flows = seen and traffic.makes_progress()
    detail = f"found by probes; {traffic.retransmitted} packets retransmitted so far"
    demo.check("routes go round the link", None, flows, detail)
    demo.cluster.testbed.set_link(rack, other, up=True)
    eventually(lambda: not demo.cluster.status()["broken_links"])


def _switch_dies(demo: DemoContext, traffic: SteadyTraffic, composite: str, position: int) -> None:
    before = _bank(demo)["composites"][composite]
    victim = before["switches"][position]
    demo.scene(f"Kill {victim}, which holds the {composite}")
    demo.cluster.testbed.set_switch(victim, up=False)

    def moved() -> bool:
        bank = _bank(demo)
        return bool(bank["live"]) and victim not in bank["composites"][composite]["switches"]

    ok = eventually(moved) and traffic.makes_progress()
    demo.collect_rounds()
    after = _bank(demo)["composites"][composite]
    detail = f"from {', '.join(before['switches'])} to {', '.join(after['switches']) or 'servers'}"
    demo.check(f"the {composite} moves", before["implementation"], ok and not after["state_lost"], detail)
    demo.cluster.testbed.set_switch(victim, up=True)

    def refilled() -> bool:
        if demo.cluster.status()["switches"][victim]["state"] != "up":
            return False
        entries = demo.cluster.entries(victim)
        return bool(entries["actual"] == entries["desired"])

    demo.check(
        "the restarted switch is refilled", None, eventually(refilled), f"{victim} reads back as intended"
    )


def faults(demo: DemoContext) -> None:
    if demo.room_for("netchain", "agg") < 4 or demo.room_for("netcache", "core") < 2:
        raise HireError("this scenario needs a topology with spare paths and switches, such as fat-tree:4")
    demo.scene("A bank keeps a ledger in a chain and a cache in the core, and never stops writing")
    composites = {
        "ledger": composite_for("netchain", "netchain", locality="agg"),
        "cache": composite_for("netcache", locality="core"),
    }
    demo.submit({"name": "bank", "composites": composites})
    demo.show()
    client = demo.topology.servers[-1]
    with under_traffic(demo, ["bank/ledger", "bank/cache"], client.name) as traffic:
        traffic.makes_progress()
        _controller_dies(demo, traffic)
        _link_dies(demo, traffic, demo.topology.switches[client.switch].name)
        _switch_dies(demo, traffic, "ledger", 0)
        _switch_dies(demo, traffic, "cache", 0)
    demo.scene("The outcome")
    detail = f"{2 * traffic.steps} writes acknowledged, {traffic.wrong} stale or wrong reads"
    demo.check("no acknowledged write was lost", "netchain", traffic.steps > 0 and not traffic.wrong, detail)
    demo.show()
    demo.cancel("bank")
    demo.check_clean()
