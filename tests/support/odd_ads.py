"""Attributes that an owner can put in a job's ad, and that break something which reads it."""

import random

from htmedic.schedd.ads import INSPECTED

_NEEDED_TO_BE_HELD = {
    "ClusterId",
    "ProcId",
    "JobStatus",
    "Owner",
    "User",
    "HoldReasonCode",
    "JobUniverse",
    "GlobalJobId",
}
_END_THE_HOLD = {"PeriodicRelease", "PeriodicRemove"}  # by the schedd's own act, if the oddity happens to be true
_NAMES = sorted(
    {*INSPECTED, "ServerTime", "HTMedicAction", "HTMedicUnreadable", "these"} - _NEEDED_TO_BE_HELD - _END_THE_HOLD
)

# Each gives the source of an expression for an attribute.
_ODDITIES = {
    "refers to itself": lambda name, _: f"ifThenElse(NumJobStarts == 0, 128, 2 * {name})",
    "refers to itself through others": lambda *_: "OddLoop1",
    "has thousands of terms": lambda _, chance: " + ".join(["1"] * chance.choice((1100, 3000))),
    "is deeply nested": lambda _, chance: "{" * (depth := chance.choice((100, 600))) + "1" + "}" * depth,
    "is negated over and over": lambda *_: "!" * 3000 + "false",
    "is not UTF-8": lambda *_: '"caf\udce9 \udcff"',
    "is of a wrong type": lambda _, chance: chance.choice(('"many"', "{1, 2}", "[a = 1]", "true", "error", "1.5e300")),
    "is an impossible number": lambda _, chance: chance.choice(("-1", "9223372036854775807", 'real("NaN")')),
    "is an impossible time": lambda *_: 'absTime("9999-99-99")',
    "is huge": lambda *_: '"' + "x" * 100_000 + '"',
}

# Seen on real queues.
KNOWN = [
    {"RequestMemory": "ifThenElse(NumJobStarts == 0, 128, 2 * RequestMemory)"},
    {"Requirements": " && ".join(f'Machine != "n{number}"' for number in range(1100))},
    {"RetryRequestMemory": '"\udcff"'},
]


def each_oddity():
    """Every attribute that is read, in turn, with each oddity that is quick to parse."""
    chance = random.Random(0)
    for name in sorted(INSPECTED):
        for kind, source in _ODDITIES.items():
            if len(odd := source(name, chance)) < 100:
                yield kind, name, odd


def odd_ads(seed, count):
    """Each with its attributes as sources. Bytes that are not UTF-8 are surrogate escapes."""
    chance, kinds = random.Random(seed), list(_ODDITIES.values())
    for number in range(count):
        name = chance.choice(_NAMES)
        yield {"OddLoop1": "OddLoop2 + 1", "OddLoop2": f"{name} + 1", name: kinds[number % len(kinds)](name, chance)}
