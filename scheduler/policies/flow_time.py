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
from hire.scheduler.plugins.traffic import TrafficPlanner
from hire.scheduler.plugins.worth import Valuation


class FlowTime(Composition):
    """Jobs bid for servers by how little work they have left, for a short mean flow time."""

    def __init__(
        self,
        objective: options.Objective = options.BALANCED,
        locality: options.WithLocality = True,
        interference: options.WithInterference = True,
        fairness: options.Fairness = DEFAULT_FAIRNESS,
        speculation: options.WithSpeculation = True,
    ) -> None:
        near, running = JobLocality(locality), RunningTasks()
        apart = InterferenceCosts() if interference else None
        placer = PricePlacer(running, near, apart)
        self.order, fair = (
            LeastWorkFirst(running, fairness, placer.note_arrival),
            FairShare(running, fairness),
        )
        valuation, planner = Valuation(running, fair, objective), TrafficPlanner(near, router=None)
        # The pause of a move is flow time, so nothing is moved.
        self.admission = Admission(near, valuation, planner, residents=None)
        self.speculation = Speculation(running, self.order) if speculation else None
        plugins = [running, fair, near, apart, self.order, valuation, planner, self.admission, placer]
        super().__init__([*plugins, self.speculation], placer, fair.take_turns)
        self.gang_order = self.order.gang_order
