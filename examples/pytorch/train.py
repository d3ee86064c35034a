"""DistributedDataParallel with gradients summed in a switch: hire run pytorch.yaml --topology single

It is an ordinary program for torchrun, but for the two lines that register the hook.
"""

import torch
import torch.distributed as dist
from torch import nn

from hire.torch import AggregatorState, allreduce_hook

STEPS = 60
ARMS = 3


def spirals(count):
    """Points on the arms of a spiral, and the arm of each."""
    arm, radius = torch.randint(ARMS, (count,)), torch.rand(count)
    angle = 2 * torch.pi * arm / ARMS + 5 * radius + 0.2 * torch.randn(count)
    return 3 * radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1), arm


dist.init_process_group("gloo")  # DDP still needs it, to send rank 0's first weights to the others.
torch.manual_seed(dist.get_rank())
network = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, ARMS))
model = nn.parallel.DistributedDataParallel(network)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

with AggregatorState("gradients", timeout=60) as state:
    model.register_comm_hook(state, allreduce_hook)
    for step in range(1, STEPS + 1):
        points, arms = spirals(128)
        loss = nn.functional.cross_entropy(model(points), arms)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if dist.get_rank() == 0 and step % 10 == 0:
            print(
                f"step {step}: loss {loss.item():.4f}, summed by {state.aggregator.implementation}",
                flush=True,
            )

dist.destroy_process_group()
