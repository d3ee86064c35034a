"""Plays a case of benchmarks/network.py in SimGrid 3.32: JSON in, and each job's seconds and the CPU out.

It runs under the Python that has Debian's python3-simgrid, and imports nothing of HIRE.
"""

import json
import sys
import time

import simgrid

PLAIN_MAX_MIN = ["--cfg=network/model:CM02", "--cfg=network/crosstraffic:0", "--log=root.thres:error"]


def play(job: dict, hosts: list, lengths: dict) -> None:
    simgrid.this_actor.sleep_until(job["start_s"])
    for _ in range(job["steps"]):
        began = simgrid.Engine.clock
        simgrid.this_actor.sleep_for(job["lead_s"])
        for flow in [simgrid.Comm.sendto_async(hosts[a], hosts[b], round(n)) for a, b, n in job["flows"]]:
            flow.wait()
        simgrid.this_actor.sleep_until(began + job["compute_s"])
    lengths[job["name"]] = simgrid.Engine.clock - job["start_s"]


def main() -> None:
    case, began = json.load(sys.stdin), time.process_time()
    engine = simgrid.Engine(["peer", *PLAIN_MAX_MIN])
    zone = simgrid.NetZone.create_full_zone("cluster")
    hosts = [zone.create_host(f"h{i}", 1e9).seal() for i in range(case["servers"])]
    links = {name: zone.create_link(name, rate).set_latency(0).seal() for name, rate in case["links"].items()}
    for a, b, route in case["routes"]:
        hops = [simgrid.LinkInRoute(links[name]) for name in route]
        zone.add_route(hosts[a].netpoint, hosts[b].netpoint, None, None, hops, False)
    zone.seal()
    lengths: dict = {}
    for job in case["jobs"]:
        simgrid.Actor.create(job["name"], hosts[0], play, job, hosts, lengths)
    engine.run()
    print(json.dumps({"run_s": lengths, "cpu_s": time.process_time() - began}), flush=True)


if __name__ == "__main__":
    main()
