"""First fit: take INC if enough switches have room right now, and fill the first machines that fit."""

from collections.abc import Collection

from hire.policies import Cluster, Decisions, Flavor, Job, Placement


def has_room(flavor: Flavor, cluster: Cluster) -> bool:
    return all(
        cluster.fits(group).sum() >= group.count for group in flavor.groups if group.service is not None
    )


class FirstFit:
    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        """One decision a round, so the ledger is always up to date."""
        for job in pending:
            for group in job.groups:
                if group.arrival > now or group.dead or not group.unplaced:
                    continue
                if group.flavor and group.undecided:
                    flavors = group.flavor.composite.flavors
                    best = max(flavors, key=lambda flavor: (has_room(flavor, cluster), flavor.inc))
                    return Decisions(choices=[best], think_ms=1)
                machines = cluster.fits(group).nonzero()[0][: group.unplaced]
                if len(machines):
                    return Decisions([Placement(group, machines)], think_ms=1)
        return Decisions(backoff_ms=1000)
