"""A request's life: journaled, scheduled, installed, repaired and removed."""
