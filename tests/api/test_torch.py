"""The hook for DistributedDataParallel. PyTorch is large, so CI does not run these."""

import re
import sys

import pytest
from live import ROOT, SETUPS
from live import hire as command

import hire

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("flavor", [{"sharp": {}}, {"server": {"algorithm": "ring"}}], ids=["sharp", "ring"])
def test_the_hook_averages_as_ddp_does_and_passes_on_nan_and_errors(flavor):
    program = [sys.executable, str(ROOT / "tests/support/ddp_worker.py")]
    composites = {
        "workers": hire.composite("server", {"server": {"containers": 2, "mem": "2GB", "command": program}}),
        "gradients": hire.composite("aggregator", flavor),
        "misfit": hire.composite("aggregator", {"sharp": {}}, workers=3),
    }
    with hire.live_cluster("single", switch="builtin", net="local") as cluster:
        cluster.submit(hire.request("ddp", composites, [("workers", "gradients")]))
        status = cluster.wait("ddp", 300)
        printed = "".join(entry["text"] for entry in cluster.logs("ddp"))
    assert status["state"] == "succeeded", printed
    assert printed.count(f"checked with {next(iter(flavor))}") == 2


@pytest.mark.parametrize("setup", [SETUPS[1], SETUPS[3]])
def test_a_copy_of_the_example_learns(setup, tmp_path):
    command("example", "pytorch", tmp_path)
    flags = "--topology", "single", "--switch", setup[0], "--net", setup[1]
    printed = command("run", "pytorch.yaml", *flags, cwd=tmp_path).stdout
    losses = [float(loss) for loss in re.findall(r"loss (\S+), summed by sharp", printed)]
    assert len(losses) == 6 and losses[-1] < 0.2 < losses[0]
