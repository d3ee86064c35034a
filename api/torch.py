"""A communication hook that has an aggregator sum the gradients of PyTorch's DistributedDataParallel.

model.register_comm_hook(AggregatorState("gradients"), allreduce_hook)
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import torch
from torch.distributed import GradBucket

from hire.common.errors import InputError
from hire.hosts.client import open_composite
from hire.services.aggregation.client import Aggregator

__all__ = ["AggregatorState", "allreduce_hook"]


class AggregatorState:
    """One worker's connection to an aggregator. The arguments are those of `open_composite`."""

    def __init__(self, composite: str, **options: Any) -> None:
        self.aggregator: Aggregator = open_composite(composite, **options)
        if (ranks := torch.distributed.get_world_size()) != self.aggregator.workers:
            self.aggregator.close()
            raise InputError(
                f"{composite} has {self.aggregator.workers} workers, but the process group has {ranks}"
            )
        # One thread, so that buckets leave in the same order on every worker while the backward pass goes on.
        self._sender = ThreadPoolExecutor(1, "hire-allreduce")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._sender.shutdown(cancel_futures=True)
        self.aggregator.close()

    def _average(self, gradients: torch.Tensor) -> torch.Tensor:
        """In place. Half precision travels as float32, since NumPy has no bfloat16."""
        own = gradients.detach().to("cpu", torch.promote_types(gradients.dtype, torch.float32))
        total = self.aggregator.allreduce(own.numpy())
        return gradients.copy_(torch.from_numpy(total) / self.aggregator.workers)


def allreduce_hook(state: AggregatorState, bucket: GradBucket) -> torch.futures.Future[torch.Tensor]:
    """Averages a bucket over all workers, as DDP's own allreduce does."""
    finished = torch.futures.Future()
    state._sender.submit(state._average, bucket.buffer()).add_done_callback(finished.set_result)
    # DDP sees an error only if a callback raises it: it would take `set_exception`'s for the result.
    return finished.then(lambda outcome: outcome.value().result())
