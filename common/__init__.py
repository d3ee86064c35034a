"""What every part needs: errors, users' files, units, shared types and child processes."""
