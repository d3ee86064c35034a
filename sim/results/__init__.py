"""From what happened in a run to its tables and figures."""
