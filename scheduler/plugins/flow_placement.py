"""The flow over a round's booked switches."""

from hire.scheduler.framework.composition import PolicyPlugin, Round
from hire.scheduler.framework.mincost import Solver, solve
from hire.scheduler.plugins.admission import Admission
from hire.scheduler.plugins.flow_graph import place, switch_side
from hire.scheduler.plugins.locality import LinkLocality


class SwitchFlow(PolicyPlugin):
    """Lets the booked groups exchange their switches. It must come before the placer."""

    def __init__(self, admission: Admission, locality: LinkLocality) -> None:
        self.solver: Solver = solve
        self._admission = admission
        self._locality = locality

    def finish(self, round: Round) -> None:
        if bookings := self._admission.bookings:
            side = switch_side(bookings, round.cluster, self._locality.racks, self._admission.pricing.context)
            explained = round.decisions if round.cluster.explains else None
            round.decisions.placements += place([side], self.solver, explained)
