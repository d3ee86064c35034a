"""Jobs of one composite, which may run on servers or on switches."""

import numpy as np
from tiny import MB, composite_of, on_servers, on_switches

from hire.scheduler.model.jobs import Job


def request(now=0, switches=1, sram=MB, seconds=None, service="sharp", name="j", servers=1, **job):
    """A job whose groups are the server flavor, and the INC flavor's switches and servers."""
    job = Job(name, now, **job)
    plain, inc = on_servers(job, servers), on_switches(job, switches, service, sram=sram)
    behind = on_servers(job)
    inc.links, behind.links = [behind], [inc]
    for group in job.groups:
        group.duration = seconds and 1000 * seconds
    composite_of(job, server=[plain], **{service: [inc, behind]})
    return job


def chosen(job):
    flavor = job.composites[0].chosen
    return flavor and flavor.name


def occupy(cluster, switches, sram):
    """With tasks that no policy knows of."""
    group = on_switches(Job("restored", 0), len(switches), sram=sram)
    cluster.claim(group, np.array(switches))
    return group
