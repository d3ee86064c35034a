"""The published HIRE policy: a min-cost flow each round."""
