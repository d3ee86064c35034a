"""Holds a policy's rounds by hand, with neither the simulator nor the live layer."""

from hire.scheduler.framework.policy import PolicyRunner


class Rounds:
    def __init__(self, policy, cluster):
        self.policy, self.cluster = policy, cluster
        self._runner = PolicyRunner(policy, cluster)
        self._known = set()

    def decide(self, jobs, now=0):
        """The decisions for those of the jobs that are pending. They are not applied."""
        pending = [job for job in jobs if job.is_pending(now)]
        for job in pending:
            if job not in self._known:
                self._known.add(job)
                self._runner.arrived(job)
        return self.policy.round(self.cluster, pending, now)

    def hold(self, jobs, now=0):
        """`decide`, and apply."""
        decisions = self.decide(jobs, now)
        for group, machines in self._runner.move(decisions.moves).items():
            self._runner.ended(group, machines, group.arrival, now, finished=False)
        for move in decisions.moves:
            self._runner.resume(move, now)
        self._runner.apply(decisions, now + decisions.think_ms)
        return decisions

    def withdraw(self, job):
        for group in job.groups:
            if len(machines := self.cluster.release_all(group)):
                self._runner.ended(group, machines, group.arrival, group.arrival, finished=False)
        if job in self._known:
            self._known.remove(job)
            self._runner.departed(job)
