"""The coordinator: NetChain (chain.p4)."""
