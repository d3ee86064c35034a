import numpy as np
from rounds import Rounds
from tiny import cluster_of, on_servers

from hire.scheduler.framework.loading import load_policy
from hire.scheduler.model.jobs import Job


def test_tasks_level_the_servers_and_high_priority_goes_first():
    cluster, policy = cluster_of("leaf-spine:1,1,3", preset=None), load_policy("least-loaded")
    cluster.claim(on_servers(Job("earlier", 0), 7, cores=10), np.array([0, 0, 0, 0, 0, 1, 1]))
    low, high = on_servers(Job("low", 0), cores=10), on_servers(Job("high", 0, True), 6, cores=10)
    Rounds(policy, cluster).hold([low.job, high.job])
    assert (low.running, high.running) == ({}, {1: 2, 2: 4})


def test_a_group_that_does_not_fit_holds_up_no_other():
    cluster, policy = cluster_of("leaf-spine:1,1,1", preset=None), load_policy("least-loaded")
    cluster.claim(on_servers(Job("earlier", 0), cores=50), np.array([0]))
    large, small = (on_servers(Job("j", 0), cores=cores) for cores in (60, 10))
    Rounds(policy, cluster).hold([large.job, small.job])
    assert (large.started, small.started) == (0, 1)
