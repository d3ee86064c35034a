"""What all policies share: their protocol, events, options and the min-cost flow solver."""
