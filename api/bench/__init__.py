"""`hire bench`: a service beside its server flavors, on the same hosts and links."""
