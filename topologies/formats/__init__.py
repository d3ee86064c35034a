"""Other people's topology files. Each reader gives a `Wiring`."""
