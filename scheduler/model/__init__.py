"""Jobs, and the ledger that says where their tasks fit."""
