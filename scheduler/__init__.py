"""Who gets what. No I/O, no clock, no gRPC."""
