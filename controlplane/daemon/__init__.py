"""The controller as a process: assembling, starting, finding and calling one."""
