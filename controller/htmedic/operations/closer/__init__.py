"""What only the user's own command may add to an answer: the job's whole ad, the pool as it is now, and the job's files.

There is a file for each question, whose `refine` gives None to leave what was found as it is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeVar

import classad2

from htmedic.schedd import reading
from htmedic.schedd.queue import ClassAd, ScheddError
from htmedic.views.answers.advice import Advice
from htmedic.views.answers.jobs import JobDetail
from htmedic.views.answers.why import Explanation

_Result = TypeVar("_Result")


class ScheddCall(Protocol):
    def __call__(self, function: Callable[..., _Result], /, *arguments: Any) -> _Result:
        """Runs `function(queue, *arguments)` in the worker of the job's schedd. It may raise ScheddError."""


@dataclass
class CloserLook:
    job: JobDetail
    call: ScheddCall
    from_controller: bool
    explain: Callable[[str], Explanation]
    """The whole answer for another job, such as a DAG's node. It raises HtmedicError for one that cannot be found."""
    advice: Advice | None = None
    for_its_owner: bool = False  # who is told nothing of other people

    @cached_property
    def ad(self) -> ClassAd | None:
        """From the queue or history, when first wanted. None if the schedd cannot be asked, or has forgotten the job."""
        try:
            sources = self.call(reading.whole_ad, (self.job.cluster, self.job.proc), self.job.submitted or 0)
        except ScheddError:
            return None
        if not sources:
            return None
        text = "\n".join(f"{name} = {source}" for name, source in sources.items())
        try:
            return classad2.parseOne(text, classad2.ParserType.Old)
        except (classad2.ClassAdException, ValueError):
            return None
