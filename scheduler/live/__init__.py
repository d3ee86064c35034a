"""The live layer over any policy, with its explanations and recordings."""
