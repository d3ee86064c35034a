"""What no policy could beat."""
