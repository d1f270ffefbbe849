"""A seeded fuzzer that bends sound inputs. HTMEDIC_FUZZ multiplies the rounds, and HTMEDIC_SEED picks other ones."""

import os
import random
import re
import signal

SCALE, SEED = float(os.environ.get("HTMEDIC_FUZZ", 1)), int(os.environ.get("HTMEDIC_SEED", 1))
_HANG_CPU_S = 10  # only ends a case that would take for ever
_NUMBERS = (0, 1, -1, 255, 2**31 - 1, 2**31, 2**32, 10**13, 10**15, 2**53, 2**62 - 1, 2**63 - 1, 2**64 - 1, -(2**63))
_DIGITS = (
    *map(str, _NUMBERS),
    "9" * 18,
    "9" * 400,
    "9" * 5000,
    "1e400",
    "nan",
    "inf",
    "-0",
    "0x10",
    "1.5",
    "²",
    "٣",
    "",
)
_SCRAPS = (
    *"\0\n\r\t \"'\\()[]{}<>#%&*,.:;=?@^|~/$-", "\n...\n", "\x1b[2J", "\ufeff", "\u2028", "é", "\\ud800", "\\u0000", "../",
    "true", "null", "[]", "{}", "undefined", "error", "1979-05-27", "{a=1}", "[[1]]", "''",
)  # fmt: skip
_TOKEN = re.compile(rb'"[^"\n]*"|\w+')


def bend_bytes(chance, data, others):
    data = bytearray(data)
    for _ in range(chance.choice((1, 1, 1, 2, 3, 8))):
        start = chance.randrange(len(data) + 1)
        end = start + chance.choice((0, 1, 1, 4, 30))
        match chance.randrange(9):
            case 0:
                new = chance.randbytes(chance.randrange(3))
            case 1:
                new = chance.choice(_SCRAPS).encode()
            case 2 | 3 if found := list(re.finditer(rb"\d+", bytes(data[:5000]))):
                (start, end), new = chance.choice(found).span(), chance.choice(_DIGITS).encode()
            case 4 | 5 if found := list(_TOKEN.finditer(bytes(data[:5000]))):
                start, end = chance.choice(found).span()
                new = chance.choice((chance.choice(found)[0], chance.choice(_SCRAPS + _DIGITS).encode()))
            case 6:
                new = (data[start:end] or chance.choice(_SCRAPS).encode()) * chance.choice((2, 2, 50, 3000))
            case 7:
                end, new = len(data), b""
            case _:
                other = chance.choice(others)
                new = other[(at := chance.randrange(len(other) + 1)) : at + chance.randrange(200)]
        data[start:end] = new
    return bytes(data)


def bend_value(chance, value, share=0.04):
    """Keeps most of the shape and most types, so that it gets past the decoder and into what lies behind."""
    if isinstance(value, tuple | list):
        items = [bend_value(chance, item, share) for item in value]
        return items if chance.random() > share else chance.choice((items[:-1], items * 2, []))
    if chance.random() > share:
        return value
    if chance.random() < 0.1:
        return chance.choice((None, True, 1.5, "", b"", [], 1))
    if isinstance(value, str):
        return bend_bytes(chance, value.encode(), [b""]).decode(errors="replace")[:2048]
    if isinstance(value, bytes):
        return bend_bytes(chance, value, [value])
    return chance.choice((0.0, 1e18, float("nan")) if isinstance(value, float) else _NUMBERS[:11])


def fuzz(attempt, make, rounds):
    """`attempt` returns whether the input was accepted. Both outcomes must occur, or the fuzzer is getting nowhere."""

    def hung(*_):
        raise TimeoutError

    outcomes, before = set(), signal.signal(signal.SIGVTALRM, hung)
    try:
        for number in range(round(rounds * SCALE)):
            case = make(random.Random(f"{SEED} {number}"))
            signal.setitimer(signal.ITIMER_VIRTUAL, _HANG_CPU_S)
            try:
                outcomes.add(bool(attempt(case)))
            except Exception as error:
                error.add_note(f"HTMEDIC_SEED={SEED}, round {number}: {repr(case)[:3000]}")
                raise
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert outcomes == {True, False}


def fuzz_bytes(attempt, seeds, rounds):
    seeds = [seed.encode() if isinstance(seed, str) else seed for seed in seeds]
    fuzz(attempt, lambda chance: bend_bytes(chance, chance.choice(seeds), seeds), rounds)
