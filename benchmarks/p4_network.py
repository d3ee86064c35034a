"""What a test on four switches costs in each set-up. Needs root, Mininet and BMv2.

The network and the test are those of examples/network. The set-ups take turns, so that noise hits all alike.
"""

import time
from pathlib import Path
from statistics import median

import psutil
from reporting import table
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

import hire

NETWORK = Path(__file__).parents[1] / "examples/network/network.yaml"
SETUPS = [("builtin", "local"), ("bmv2", "local"), ("builtin", "mininet"), ("bmv2", "mininet")]
REPEATS = 7
FRAMES = 20
H2 = "02:00:00:00:00:02"
SENT, ROUTED = (
    bytes(Ether(src="02:00:00:00:00:01", dst=H2) / IP(src="10.0.0.1", dst="10.0.0.2", ttl=ttl) / UDP(dport=9))
    for ttl in (64, 61)
)


def cpu_seconds():
    """Of this process and its descendants, living or reaped."""
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in [own, *own.children(recursive=True)])


def one_test(switch, net):
    """Seconds until ready, seconds of the test's own steps, seconds in all, and CPU seconds in all."""
    cpu, began = cpu_seconds(), time.perf_counter()
    with hire.p4_network(NETWORK, switch=switch, net=net) as network:
        ready = time.perf_counter()
        network.set_link("s1", "s2", up=False)
        network.switch("s1").modify("routes", ["10.0.0.2/32"], "forward", [H2, 3])
        for _ in range(FRAMES):
            network.send("h1", SENT)
            network.expect("h2", ROUTED)
        network.expect_nothing()
        tested = time.perf_counter()
    return ready - began, tested - ready, time.perf_counter() - began, cpu_seconds() - cpu


def main():
    print(f"The first network of a process is ready in {one_test(*SETUPS[0])[0]:.2f} s.")
    rounds = [[one_test(*setup) for setup in SETUPS] for _ in range(REPEATS)]
    medians = [[median(figures) for figures in zip(*runs, strict=True)] for runs in zip(*rounds, strict=True)]
    table(
        f"Medians of {REPEATS}",
        ["Switch", "Net", "Ready, s", "Steps, s", "In all, s", "CPU, s", "In all, against the last"],
        (
            [*setup, *(f"{figure:.3f}" for figure in figures), f"{figures[2] / medians[-1][2]:.3f}"]
            for setup, figures in zip(SETUPS, medians, strict=True)
        ),
    )


if __name__ == "__main__":
    main()
