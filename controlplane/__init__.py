"""Making switches match the scheduler's decisions."""
