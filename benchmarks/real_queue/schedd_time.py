"""A schedd's CPU time, as the kernel counts it."""

from contextlib import suppress
from typing import NamedTuple

import psutil


class ScheddTime(NamedTuple):
    main_s: float
    forks_s: float

    @classmethod
    def of(cls, schedd: psutil.Process) -> "ScheddTime":
        times = schedd.cpu_times()
        forks_s = times.children_user + times.children_system
        for child in schedd.children():
            with suppress(psutil.NoSuchProcess):
                forks_s += sum(child.cpu_times()[:2])
        return cls(times.user + times.system, forks_s)

    def since(self, earlier: "ScheddTime") -> "ScheddTime":
        return ScheddTime(self.main_s - earlier.main_s, self.forks_s - earlier.forks_s)
