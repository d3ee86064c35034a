"""`hire-simple`: the published policy, with one decision for a whole job."""

from collections.abc import Collection
from operator import attrgetter

from hire.scheduler.framework.flavors import given_up, whole_job
from hire.scheduler.framework.policy import Decisions
from hire.scheduler.model.jobs import Job
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.policies.hire.policy import Hire
from hire.scheduler.policies.hire.pricing import Pricer


class HireSimple(Hire):
    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        if self._pricer is None or self._pricer.cluster is not cluster:
            self._pricer = Pricer(cluster, option=attrgetter("inc"))
        decisions = super().round(cluster, pending, now)
        for group, _ in decisions.placements:
            if group.flavor is not None and group.undecided:
                decisions.choices += whole_job(group.job, group.flavor.inc, group.flavor)
        jobs = dict.fromkeys(composite.flavors[0].groups[0].job for composite in decisions.fallbacks)
        decisions.fallbacks = [
            composite for job in jobs for composite in given_up({c: c.chosen for c in job.composites})
        ]
        return decisions
