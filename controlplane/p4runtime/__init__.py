"""One switch: its P4Runtime session, and its entries as values that can be compared and written."""
