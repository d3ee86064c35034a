"""Links and hosts: in Mininet, or within one process."""
