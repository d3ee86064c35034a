"""On PYTHONPATH, takes from every Python process the modules and names that Windows lacks."""

import os
import select
import signal
import socket
import sys
from functools import partial

# These have a branch of their own for Windows, which cannot run here. So they get what they need first.
for library in ("asyncio", "subprocess", "multiprocessing.connection", "psutil", "locket"):
    __import__(library)

socket.socketpair = partial(socket.socketpair, socket.AF_UNIX)  # Windows makes a pair over loopback

for module in ("fcntl", "resource", "pwd", "grp", "termios", "tty", "pty", "syslog"):
    sys.modules[module] = None

# os.getuid stays: Dask calls it wherever sys.platform is not Windows.
for owner, names in {
    os: "fork forkpty killpg setsid setpgid getpgid geteuid getgid getegid chown fchown mkfifo nice "
    "getloadavg pipe2 sched_getaffinity sched_setaffinity wait wait3 wait4 O_DIRECT O_NONBLOCK",
    signal: "SIGHUP SIGUSR1 SIGUSR2 SIGALRM SIGSTOP SIGCONT SIGPIPE SIGQUIT SIGKILL alarm setitimer pause",
    socket: "AF_UNIX",
    select: "poll",
}.items():
    for name in names.split():
        vars(owner).pop(name, None)
