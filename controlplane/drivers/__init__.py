"""One driver for each service that has a data plane."""
