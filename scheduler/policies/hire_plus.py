"""`hire-plus`. docs/hire-plus.md describes it."""

from hire.scheduler.defaults import DEFAULT_FAIRNESS
from hire.scheduler.framework.composition import Composition
from hire.scheduler.plugins import options
from hire.scheduler.plugins.admission import Admission
from hire.scheduler.plugins.fair_share import FairShare
from hire.scheduler.plugins.flow_placement import SwitchFlow
from hire.scheduler.plugins.interference import InterferenceCosts
from hire.scheduler.plugins.locality import LinkLocality
from hire.scheduler.plugins.near_placement import NearPlacer
from hire.scheduler.plugins.ordering import LeastWorkFirst
from hire.scheduler.plugins.paths import LeastLoadedPaths
from hire.scheduler.plugins.running import RunningTasks
from hire.scheduler.plugins.sizing import Sizing
from hire.scheduler.plugins.speculation import Speculation

PATIENCE_MS = 1900
"""How long a composite waits for switches before it runs on servers."""
COUNTING_PATIENCE_MS = 2900
"""The same, for an operator who counts nothing but requests."""


class HirePlus(Composition):
    """Admits whole flavors by price, and gives servers to the jobs with the least work first."""

    def __init__(
        self,
        objective: options.Objective = options.BALANCED,
        price: options.Price = options.DEFAULT_PRICE,
        locality: options.WithLocality = True,
        interference: options.WithInterference = True,
        fairness: options.Fairness = DEFAULT_FAIRNESS,
        speculation: options.WithSpeculation = False,
        paths: options.WithPaths = True,
        sizing: options.WithSizing = True,
    ) -> None:
        near, running = LinkLocality(locality), RunningTasks()
        self.order, fair = LeastWorkFirst(running, fairness), FairShare(running, fairness)
        self.admission = Admission(near, objective, price, PATIENCE_MS if objective else COUNTING_PATIENCE_MS)
        self.speculation = Speculation(running, self.order) if speculation else None
        apart = InterferenceCosts() if interference else None
        self.flow, placer = SwitchFlow(self.admission, near), NearPlacer(near, apart)
        resizer = Sizing(running) if sizing else None
        router = LeastLoadedPaths() if paths else None
        plugins = [running, fair, near, apart, self.order, self.admission, self.flow, placer]
        super().__init__([*plugins, self.speculation, resizer, router], placer, fair.take_turns)
        self.running, self.fair_share = running, fair
        self.gang_order = self.order.gang_order
