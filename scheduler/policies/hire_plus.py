"""`hire-plus`. docs/hire-plus.md describes it."""

from hire.scheduler.defaults import DEFAULT_FAIRNESS
from hire.scheduler.framework.composition import Composition
from hire.scheduler.plugins import options
from hire.scheduler.plugins.admission import Admission
from hire.scheduler.plugins.fair_share import FairShare
from hire.scheduler.plugins.interference import InterferenceCosts
from hire.scheduler.plugins.locality import LinkLocality
from hire.scheduler.plugins.near_placement import NearPlacer
from hire.scheduler.plugins.ordering import LeastWorkFirst
from hire.scheduler.plugins.paths import LeastLoadedPaths
from hire.scheduler.plugins.residents import Residents
from hire.scheduler.plugins.running import RunningTasks
from hire.scheduler.plugins.sizing import Sizing
from hire.scheduler.plugins.speculation import Speculation
from hire.scheduler.plugins.traffic import TrafficPlanner
from hire.scheduler.plugins.worth import Valuation


class HirePlus(Composition):
    """Gives switches to what gains most, also by moving composites, and servers to the least work first."""

    def __init__(
        self,
        objective: options.Objective = options.BALANCED,
        elastic: options.WithMoves = True,
        locality: options.WithLocality = True,
        interference: options.WithInterference = True,
        fairness: options.Fairness = DEFAULT_FAIRNESS,
        speculation: options.WithSpeculation = False,
        paths: options.WithPaths = True,
        sizing: options.WithSizing = True,
    ) -> None:
        near, running = LinkLocality(locality), RunningTasks()
        self.order, fair = LeastWorkFirst(running, fairness), FairShare(running, fairness)
        router, residents = LeastLoadedPaths() if paths else None, Residents() if elastic else None
        valuation, planner = Valuation(running, fair, objective), TrafficPlanner(near, router)
        self.admission = Admission(near, valuation, planner, residents)
        self.speculation = Speculation(running, self.order) if speculation else None
        apart = InterferenceCosts() if interference else None
        placer, resizer = NearPlacer(near, apart), Sizing(running) if sizing and elastic else None
        for_servers = [running, fair, near, apart, self.order]
        for_switches = [valuation, planner, self.admission]
        last = [self.speculation, resizer, residents, router]
        super().__init__([*for_servers, *for_switches, placer, *last], placer, fair.take_turns)
        self.running, self.fair_share = running, fair
        self.gang_order = self.order.gang_order
