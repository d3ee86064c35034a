"""A container that compares the hook's gradients with those of DDP's own allreduce. test_torch.py runs it."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn

import hire
from hire.torch import AggregatorState, allreduce_hook

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
network = nn.Sequential(nn.Linear(20, 300), nn.Tanh(), nn.Linear(300, 30), nn.Tanh(), nn.Linear(30, 1))


def gradients(model, inputs):
    model.zero_grad()
    model(inputs).square().mean().backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def counting_hook(state, bucket):
    buckets.add(bucket.index())
    return allreduce_hook(state, bucket)


with pytest.raises(hire.InputError, match="has 3 workers, but the process group has 2"):
    AggregatorState("misfit")

with AggregatorState("gradients", timeout=120) as state:
    for dtype, tolerance in ((torch.float32, 1e-6), (torch.float64, 1e-6), (torch.bfloat16, 2e-2)):
        plain, hooked = (
            nn.parallel.DistributedDataParallel(copy.deepcopy(network).to(dtype), bucket_cap_mb=0.005)
            for _ in range(2)
        )
        hooked.register_comm_hook(state, counting_hook)
        buckets = set()
        for _ in range(3):
            inputs = torch.randn(8, 20, dtype=dtype)
            expected = gradients(plain, inputs)
            scale = expected.abs().max().item()
            torch.testing.assert_close(gradients(hooked, inputs), expected, rtol=0, atol=tolerance * scale)
        assert len(buckets) > 1

    # A loss scaler must see one worker's overflow on all of them.
    assert gradients(hooked, inputs * (torch.nan if dist.get_rank() else 1)).isnan().all()

    # Rank 1 stays away, so rank 0's backward pass must raise, and not hang.
    if dist.get_rank() == 0:
        state.aggregator.timeout = 0.5
        with pytest.raises(RuntimeError, match="NoAnswerError"):
            gradients(hooked, inputs)
    dist.barrier()
    print("checked with", state.aggregator.implementation)
dist.destroy_process_group()
