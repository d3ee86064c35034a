"""What was measured of programs, for placing them beside one another."""
