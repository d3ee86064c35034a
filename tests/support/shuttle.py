"""The example policy that moves at once, with a way for a test to change its answers."""

from live import EXAMPLES

from hire.scheduler.framework.loading import policy_class


class Shuttle(policy_class(EXAMPLES / "own-policy/shuttle.py")):
    rounds = 0
    script = None
    """If set: (running jobs by name, decisions), which may change the next round's answer."""

    def round(self, cluster, pending, now):
        decisions, script = super().round(cluster, pending, now), self.script
        self.rounds, self.script = self.rounds + 1, None
        if script:
            script({job.name: job for job in self.running}, decisions)
        return decisions


def urgent(name="urgent", sram="22MB", **more):
    """A request of high priority for a whole switch, which starts no task."""
    tree = {"template": "aggregator", "implementations": {"sharp": {"sram": sram, **more}}}
    return {"name": name, "priority": "high", "composites": {"x": tree}}
