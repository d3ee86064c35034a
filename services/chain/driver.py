"""The driver of the chain family (chain.p4)."""

from hire.p4src.wire import Op
from hire.services.driver import Driver, Layout, Part


class NetChain(Driver):
    number = 4
    ops = (Op.GET, Op.PUT_IF, Op.REPLICATE)
    client = "key-value"
    server_program = "replica"
    keeps_data = "on switches"

    def parts(self, layout: Layout) -> list[Part]:
        chain = layout.switches
        return [
            Part(peers=dict(enumerate(chain[i + 1 : i + 2])), first=i == 0, last=i == len(chain) - 1)
            for i in range(len(chain))
        ]
