"""`GET /v1/view`: the status with the graph and each request's share, for a page of your own."""

from hire.common.types import Json
from hire.controlplane.http import reports
from hire.controlplane.lifecycle.controller import Controller
from hire.scheduler.live.report import amounts

ROUNDS_SHOWN = 80


def view(controller: Controller) -> Json:
    topology = controller.network.topology
    names = [switch.name for switch in topology.switches]
    report = reports.status(controller)
    del report["history"]
    for switch in report["switches"].values():
        switch["parts"] = []
    for reconciler in controller.reconcilers.values():
        request = reconciler.state.request
        for name, placed in reconciler.state.assignments.items():
            need = request.composites[name].implementations[placed.implementation].switches
            if need:
                part = {"request": request.name, "service": placed.implementation} | amounts(*need.demand)
                for i in placed.switches:
                    report["switches"][names[i]]["parts"].append(part)
    return report | {
        "servers": {server.name: names[server.switch] for server in topology.servers},
        "links": [[names[a], names[b]] for a, b in topology.links],
        "rounds": reports.rounds(controller)[-ROUNDS_SHOWN:],
    }
