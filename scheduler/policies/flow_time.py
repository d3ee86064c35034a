"""`flow-time`. docs/flow-time.md describes it."""

from hire.scheduler.defaults import DEFAULT_FAIRNESS
from hire.scheduler.framework.composition import Composition
from hire.scheduler.model import Group
from hire.scheduler.plugins import options
from hire.scheduler.plugins.admission import Admission
from hire.scheduler.plugins.fair_share import FairShare
from hire.scheduler.plugins.interference import InterferenceCosts
from hire.scheduler.plugins.locality import JobLocality
from hire.scheduler.plugins.ordering import LeastWorkFirst
from hire.scheduler.plugins.price_placement import PricePlacer
from hire.scheduler.plugins.running import RunningTasks
from hire.scheduler.plugins.speculation import Speculation


class FlowTime(Composition):
    """Jobs bid for servers by how little work they have left, for a short mean flow time."""

    def __init__(
        self,
        objective: options.Objective = options.BALANCED,
        price: options.Price = options.DEFAULT_PRICE,
        locality: options.WithLocality = True,
        interference: options.WithInterference = True,
        fairness: options.Fairness = DEFAULT_FAIRNESS,
        speculation: options.WithSpeculation = True,
    ) -> None:
        near, running = JobLocality(locality), RunningTasks()
        # Waiting for switches is flow time, so a composite that can run on servers does not wait.
        self.admission = Admission(near, objective, price, patience_ms=0)
        self.speculation = Speculation(running) if speculation else None
        apart = InterferenceCosts() if interference else None
        placer = PricePlacer(running, near, apart)
        order = LeastWorkFirst(running, fairness, placer.note_arrival)
        plugins = [running, near, apart, self.admission, order, placer, self.speculation]
        super().__init__(plugins, placer, FairShare(running, fairness))
        self._running = running

    def gang_order(self, groups: list[Group]) -> float:
        """Least work first, in servers * ms."""
        running = self._running
        return sum(g.count * running.size(g) * running.expected_ms(g, g.arrival) for g in groups)
