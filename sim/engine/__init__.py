"""The event loop, and the state of the jobs and tasks in it."""
