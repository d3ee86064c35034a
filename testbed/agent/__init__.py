"""The testbed's host agent: its socket, and the server tasks that it runs."""
