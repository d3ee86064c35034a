"""Who a container runs as, and the variables that it finds. docs/containers.md lists them."""

import math
import os
import pwd
import re
from collections.abc import Mapping
from contextlib import suppress

from hire.common.files import sudo_caller
from hire.common.processes import with_our_python
from hire.common.types import Json
from hire.hosts.container import RANK_VARIABLE, REQUEST_VARIABLE, SEATS_VARIABLE, ContainerSpec
from hire.testbed.network.fabric import Fabric


def owner() -> Json | None:
    """The ids of whoever started the testbed with sudo. None if containers keep the testbed's own."""
    if not (caller := sudo_caller()):
        return None
    uid, gid = caller
    with suppress(KeyError):
        user = pwd.getpwuid(uid)
        gid = user.pw_gid if gid < 0 else gid
        return {"uid": uid, "gid": gid, "groups": os.getgrouplist(user.pw_name, gid)}
    return {"uid": uid, "gid": uid if gid < 0 else gid, "groups": []}


def _inherited() -> dict[str, str]:
    """The testbed's own variables, as they would be without sudo."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("SUDO_")}
    if caller := sudo_caller():
        with suppress(KeyError):
            user = pwd.getpwuid(caller[0])
            variables |= {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}
    return with_our_python(variables)


def _torchrun(spec: ContainerSpec, fabric: Fabric) -> Mapping[str, object]:
    """torchrun calls the processes of one host a group."""
    hosts = spec.hosts[spec.composite]
    groups = list(dict.fromkeys(hosts))
    return {
        "RANK": spec.rank,
        "WORLD_SIZE": len(hosts),
        "LOCAL_RANK": hosts[: spec.rank].count(spec.host),
        "LOCAL_WORLD_SIZE": hosts.count(spec.host),
        "GROUP_RANK": groups.index(spec.host),
        "GROUP_WORLD_SIZE": len(groups),
        "ROLE_NAME": spec.composite,
        "ROLE_RANK": spec.rank,
        "ROLE_WORLD_SIZE": len(hosts),
        "MASTER_ADDR": fabric.stack_of(hosts[0]).address,
        "MASTER_PORT": spec.port,
        "TORCHELASTIC_RUN_ID": spec.request,
        "TORCHELASTIC_RESTART_COUNT": spec.restarts,
        "GLOO_SOCKET_IFNAME": fabric.stack_of(spec.host).interface,
    }


def container_environment(spec: ContainerSpec, fabric: Fabric) -> dict[str, str]:
    def addresses(composite: str) -> str:
        return ",".join(fabric.stack_of(host).address for host in spec.hosts[composite])

    defaults = {"PYTHONUNBUFFERED": 1, "OMP_NUM_THREADS": math.ceil(spec.cores)}
    ours = {
        "PWD": spec.folder,
        REQUEST_VARIABLE: spec.request,
        "HIRE_COMPOSITE": spec.composite,
        RANK_VARIABLE: spec.rank,
        "HIRE_WORLD_SIZE": len(spec.hosts[spec.composite]),
        "HIRE_RESTARTS": spec.restarts,
        "HIRE_HOSTS": ",".join(spec.hosts[spec.composite]),
        "HIRE_PEERS": addresses(spec.composite),
        **{f"HIRE_PEERS_{re.sub('[^A-Z0-9]', '_', name.upper())}": addresses(name) for name in spec.hosts},
        SEATS_VARIABLE: ",".join(f"{composite}={rank}" for composite, rank in spec.seats.items()),
    }
    variables = {**defaults, **_inherited(), **_torchrun(spec, fabric), **ours, **spec.env}
    return {name: str(value) for name, value in variables.items()}
