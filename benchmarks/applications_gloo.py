"""A client of `hire bench` whose allreduce is PyTorch's own, Gloo's ring over TCP. applications.py runs it.

`python applications_gloo.py RENDEZVOUS_FILE ORDERS`
"""

import json
import os
import socket
import sys

import torch
import torch.distributed as dist

from hire.bench.client import play
from hire.bench.loads import Orders


class Gloo:
    def allreduce(self, vector):
        total = torch.from_numpy(vector.copy())
        dist.all_reduce(total)
        return total.numpy()


rendezvous, orders = sys.argv[1], Orders(*json.loads(sys.argv[2]))
os.environ["GLOO_SOCKET_IFNAME"] = next(name for _, name in socket.if_nameindex() if name.endswith("-eth0"))
torch.set_num_threads(1)
dist.init_process_group("gloo", f"file://{rendezvous}", world_size=orders.clients, rank=orders.rank)
play(Gloo(), orders)
