"""Requests in Python, placed with no switch involved."""

import hire

locks = hire.composite(
    template="Coordinator",
    implementations={
        "netchain": {"p4v": 14, "tp": "50MQPS", "ft": 2, "locality": "tor"},
        "server": {"containers": 6, "cpu": 16, "mem": "32GB"},
    },
)
requests = [hire.request(f"tenant{i}", {"locks": locks}) for i in range(1, 5)]

for request in hire.plan(requests, "triangle")["requests"]:
    placed = request["composites"]["locks"]
    print(request["name"], placed["implementation"], *placed["switches"] or placed["servers"])
