"""The P4 targets: BMv2 and the built-in switch."""
