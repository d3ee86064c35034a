"""Something to control: networks, switches and end-host programs."""
