"""What a run adds to a trace: INC alternatives, estimates, faults and slowdowns."""
