"""Time without packets: event loop, traces and metrics."""
