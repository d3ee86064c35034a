"""Plays a trace of the simulator on the testbed, in real time and with real traffic."""
