"""`flow-time`. docs/flow-time.md describes it."""

from hire.scheduler.defaults import DEFAULT_FAIRNESS
from hire.scheduler.framework.composition import Composition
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
        apart = InterferenceCosts() if interference else None
        placer = PricePlacer(running, near, apart)
        self.order, fair = (
            LeastWorkFirst(running, fairness, placer.note_arrival),
            FairShare(running, fairness),
        )
        self.speculation = Speculation(running, self.order) if speculation else None
        plugins = [running, fair, near, apart, self.order, self.admission, placer, self.speculation]
        super().__init__(plugins, placer, fair.take_turns)
        self.gang_order = self.order.gang_order
