"""The console's work in the background: the points of its charts, and a large pool's census."""

import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path

import structlog

from htmedic.console.rendering import compile_templates
from htmedic.store.trends import add_point
from htmedic.views import census
from htmedic.views.node_names import enrolled_names
from htmedic.views.overview import survey
from htmedic.views.reading import open_reader
from htmedic_protocol.errors import HtmedicError

_SURVEY_CORES, _CENSUS_CORES = 0.002, 0.013
_BRISK_CORES = 0.2
_SURVEY_PAUSE_S = (2, 300)
_CENSUS_PAUSE_S = (30, 1800)  # the next must be ready before the last is an hour old
_AFTER_A_FAULT_S = 60

log = structlog.get_logger()


def start(state_dir: Path) -> None:
    """At the usual priority, as a thread that waits for a core keeps its snapshot open."""
    for work in (take_survey, take_census):
        threading.Thread(target=_for_ever, args=(work, state_dir), daemon=True).start()


def _for_ever(work: Callable[[Path], float], state_dir: Path) -> None:
    while True:
        try:
            pause_s = work(state_dir)
        except (sqlite3.Error, OSError, HtmedicError) as error:
            log.warning("the pool's trends could not be recorded", error=str(error))
            pause_s = _AFTER_A_FAULT_S
        except Exception:  # nothing would start this thread again, and the survey waits for the census
            log.exception("the pool's trends could not be worked out")
            pause_s = _AFTER_A_FAULT_S
        time.sleep(pause_s)


def take_survey(state_dir: Path) -> float:
    """Returns how long to pause for, as does the next."""
    began, (least_s, most_s) = time.thread_time(), _SURVEY_PAUSE_S
    with open_reader(state_dir) as reader:
        is_large = census.running_in_the_pool(reader) > census.MANY_RUNNING
        if is_large and not census.has_census(reader):
            return least_s
        point = survey(reader)
    add_point(state_dir, int(point.time), point.model_dump_json())
    cores = _SURVEY_CORES + (0 if is_large else _CENSUS_CORES)
    return min(max(least_s, (time.thread_time() - began) / cores), most_s)


def take_census(state_dir: Path, sleep: Callable[[float], object] = time.sleep) -> float:
    """A census is as old as its beginning, so it is taken briskly, and most of the rest comes after it."""
    began = rested = time.thread_time()

    def rest() -> None:
        nonlocal rested
        sleep((time.thread_time() - rested) * (1 / _BRISK_CORES - 1))
        rested = time.thread_time()

    with open_reader(state_dir) as reader:
        if census.running_in_the_pool(reader) <= census.MANY_RUNNING:
            return _SURVEY_PAUSE_S[0]
        # A large pool's pages have no time to spare for what is done only once.
        compile_templates()
        enrolled_names(reader)
        reader.move_on()
        census.keep_census(reader, rest)
    least_s, most_s = _CENSUS_PAUSE_S
    return min(max(least_s, (time.thread_time() - began) * (1 / _CENSUS_CORES - 1 / _BRISK_CORES)), most_s)
