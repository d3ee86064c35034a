"""flow-time: a policy for short flow times, with a setting for fairness."""
