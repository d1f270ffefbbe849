"""What has been read from one file: its ads, and what the lines around them say."""

import re
from dataclasses import dataclass, field

from htmedic.schedd.queue import ClassAd
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.text import counted, listed

GOOD_COMMAND = "condor_q -all -held -long"

_BANNER = re.compile(r"--+ (?:Schedd: (\S+)|Submitter: \S+ : \S+ : (\S+))")
_NO_ANSWER = re.compile(r"--+ Failed to fetch ads from: (?:\S+ : )?(\S+)|Error: Can't find address (?:of|for) (.*)")
_HARMLESS = re.compile(
    r"--+ (Schedd|Submitter)|\*\*\*|#|```|Total for |\d+ jobs?; |All queues are empty"
    r"|(.{0,200}[$#%>] ?)?condor_(q|history)\b"  # the command, after its prompt
    r"|(?!.*\s[\d.]+%$)(\S.{0,200})?[$%#]$"  # the next prompt, which is no percentage
)


@dataclass
class Dump:
    name: str
    ads: list[tuple[str | None, ClassAd]] = field(default_factory=list)  # with the schedd of the banner above
    schedd: str | None = None
    cut_short: bool = False  # for certain, and the torn ad is left out
    ends_early: bool = False  # by the look of its last ad, which is kept
    stray_lines: list[int] = field(default_factory=list)
    broken_values: list[str] = field(default_factory=list)
    silent_schedds: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def add(self, ad: ClassAd) -> None:
        self.ads.append((self.schedd, ad))

    def pass_over(self, line: str, number: int) -> None:
        """Takes a line that is no part of an ad."""
        line = line.strip()
        if banner := _BANNER.match(line):
            self.schedd = banner[1] or banner[2]
        elif failure := _NO_ANSWER.match(line):
            self.silent_schedds.append(failure[1] or failure[2])
        elif line and not is_harmless(line):
            self.stray_lines.append(number)

    def doubt_the_end(self, saved: str) -> None:
        """For text with no quotes, where nothing but the end of its line shows that a value is whole."""
        if not self.cut_short and not saved.endswith("\n") and not is_harmless(saved.rpartition("\n")[2]):
            self.remarks.append("the last line has no end, so its job may be cut short")

    def warnings(self) -> list[str]:
        found = [f"{self.name}: {remark}" for remark in self.remarks]
        if self.cut_short:
            found.append(f"{self.name} is cut short: only the whole ads before the cut were read")
        if self.ends_early:
            found.append(f"{self.name} may be cut short, so its last job may lack attributes")
        if self.silent_schedds:
            found.append(f"{self.name} lacks the jobs of {listed(self.silent_schedds)}, which condor_q could not reach")
        if lines := self.stray_lines:
            found.append(f"{self.name}:{lines[0]}: skipped {counted(len(lines), 'line')} outside any job's ad")
        if values := self.broken_values:
            found.append(
                f"{self.name}: skipped {counted(len(values), 'value')} that ClassAds do not allow, the first in {values[0]}"
            )
        return found

    def refusal(self, cause: str) -> HtmedicError:
        return HtmedicError(f"{self.name} {cause}; save the output of {GOOD_COMMAND}")


def is_harmless(line: str) -> bool:
    """Whether it is a banner, a total, a comment or a shell's prompt."""
    return bool(_HARMLESS.match(line.strip()))
