"""How many threads this process can really keep busy."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# By controller: cgroup v2 has one nameless hierarchy, and v1 one for each controller.
_QUOTA_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def usable_cpus(cgroup: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The CPUs this process may run on, capped by the smallest quota of its control group and those above it."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([count, *_quotas(cgroup, membership)]) if membership.exists() else count


def _quotas(cgroup: Path, membership: Path) -> Iterator[int]:
    own_groups: dict[str, str] = {}
    for line in membership.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        own_groups |= dict.fromkeys(controllers.split(","), path.lstrip("/"))
    for controller, names in _QUOTA_FILES.items():
        own = PurePosixPath(own_groups.get(controller, ""))
        for group in (own, *own.parents):
            # A container sees only part of the hierarchy, and a group need not have the controller.
            with suppress(OSError):
                quota, period = " ".join((cgroup / controller / group / name).read_text() for name in names).split()
                if quota.isdigit():
                    yield math.ceil(int(quota) / int(period))
