"""`hire-plus`. docs/hire-plus.md describes it."""

from hire.scheduler.framework.composition import Composition, highest_bid_first
from hire.scheduler.plugins import options
from hire.scheduler.plugins.admission import Admission
from hire.scheduler.plugins.fair_share import FairShare
from hire.scheduler.plugins.flow_placement import FlowPlacer
from hire.scheduler.plugins.interference import InterferenceCosts
from hire.scheduler.plugins.locality import LinkLocality
from hire.scheduler.plugins.ordering import OldestFirst
from hire.scheduler.plugins.paths import LeastLoadedPaths
from hire.scheduler.plugins.running import RunningTasks
from hire.scheduler.plugins.speculation import Speculation

PATIENCE_MS = 1900
"""How long a composite waits for switches before it runs on servers."""
COUNTING_PATIENCE_MS = 2900
"""The same, for an operator who counts nothing but requests."""


class HirePlus(Composition):
    """Admits whole flavors by price, and then places all tasks by one min-cost flow."""

    def __init__(
        self,
        objective: options.Objective = options.BALANCED,
        price: options.Price = options.DEFAULT_PRICE,
        locality: options.WithLocality = True,
        interference: options.WithInterference = True,
        fairness: options.Fairness = 0,
        speculation: options.WithSpeculation = False,
        paths: options.WithPaths = True,
    ) -> None:
        near, running = LinkLocality(locality), RunningTasks()
        self.admission = Admission(near, objective, price, PATIENCE_MS if objective else COUNTING_PATIENCE_MS)
        self.speculation = Speculation(running) if speculation else None
        apart = InterferenceCosts() if interference else None
        placer = FlowPlacer(self.admission, near, apart)
        tracked = running if fairness or speculation else None
        order = OldestFirst(parks=not fairness and not speculation)
        plugins = [tracked, near, apart, order.backlog, self.admission, order, placer, self.speculation]
        router = LeastLoadedPaths() if paths else None
        super().__init__(
            [*plugins, router], placer, FairShare(running, fairness) if fairness else highest_bid_first
        )
