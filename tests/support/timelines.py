"""Plays a few jobs through the engine, and reads the rows that they leave."""

from tiny import cluster_of, on_servers

from hire.scheduler.model.jobs import Job
from hire.scheduler.policies.hire.policy import Hire
from hire.sim.engine.loop import Engine
from hire.sim.results.metrics import metrics
from hire.sim.results.recorder import Recorder
from hire.sim.results.store import Tables


class Run:
    def __init__(self, scratch, jobs, cluster=None, policy=None, end=None, **options):
        self.cluster = cluster = cluster or cluster_of("single")
        self.tables = Tables(scratch)
        recorder = Recorder(cluster, self.tables)
        self.end = Engine(cluster, policy or Hire(), iter(jobs), recorder, 0, **options).run(end)

    def rows(self, table, *columns):
        return self.tables.scan(table).select(columns).collect().rows()

    def figures(self, measured_from=0):
        return metrics(self.tables.scan, measured_from)

    def left_nothing(self):
        cluster = self.cluster
        cluster.cordon(())
        servers, switches = cluster.server_free, cluster.switch_free
        return (servers == cluster.server_capacity).all() and (switches == cluster.switch_capacity).all()


def lasting(ms, job):
    for group in job.groups:
        group.duration = ms
    return job


def plain(name, arrival=0, ms=1000, tenant="default", **group):
    job = Job(name, arrival, tenant=tenant)
    on_servers(job, **group)
    return lasting(ms, job)
