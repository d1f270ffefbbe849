import pytest

from htmedic.policy.default import DEFAULT_POLICY
from htmedic.policy.parsing import parse_policy
from htmedic_protocol.errors import HtmedicError

MEMORY = '[[rule]]\nname = "memory"\n'
OURS = '[[rule]]\nname = "ours"\n'


def parsed(text, **options):
    return parse_policy(text.encode(), "policy.toml", **options)


def named(policy, name):
    return next(rule for rule in policy.rule if rule.name == name)


def test_the_printed_default_is_the_policy_that_an_empty_file_gives():
    assert parsed(DEFAULT_POLICY).model_dump() == parsed("").model_dump()


def test_a_sites_rules_come_first_and_a_built_in_name_changes_only_its_keys():
    policy = parsed(MEMORY + "factor = 3\n" + OURS + 'action = "leave"\nowner = "bob"')
    assert policy.rule[0].name == "ours"
    assert (named(policy, "memory").factor, named(policy, "memory").max_attempts) == (3, 4)


@pytest.mark.parametrize(
    "size", ['"16 GB"', '"16G"', '"16gb"', '"16\u00a0GB"', '"16 GiB"', '" 16384 MB "', "16384", '"16384"']
)
def test_sizes_as_people_write_them(size):
    assert named(parsed(f"{MEMORY}max_memory = {size}"), "memory").max_memory == 16384


@pytest.mark.parametrize("duration", ['"90m"', '"1.5h"', '"1h 30m"', '"90 minutes"', "5400", '"5400"', '"1H30M"'])
def test_durations_as_people_write_them(duration):
    assert named(parsed(f"{MEMORY}backoff = {duration}"), "memory").backoff == 5400


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(encoding):
    content = f'# café\n{MEMORY}mode = "Act"\ncause = "Memory"'.replace("\n", "\r\n").encode(encoding)
    assert named(parse_policy(content), "memory").mode == "act"


@pytest.mark.parametrize(
    ("text", "line", "told"),
    [
        (MEMORY + 'max_memory = "lots"', 3, 'max_memory "lots" is not a size'),
        (MEMORY + "max_memory = 16 GB", 3, "in straight quotes"),
        (MEMORY + "max_memory = -1", 3, "is not a size"),
        (MEMORY + 'max_memroy = "1G"', 3, 'did you mean "max_memory"?'),
        (MEMORY + 'backoff = "soon"', 3, "is not a duration"),
        (MEMORY + "factor = 1", 3, "greater than 1"),
        (MEMORY + "factor = nan", 3, "finite"),
        (MEMORY + 'mode = "yes"', 3, "'advise'"),
        (MEMORY + 'when = "Owner =="', 3, "not a ClassAd expression"),
        (MEMORY + 'reason = "("', 3, "not a regular expression"),
        (MEMORY + MEMORY, 3, "a second rule"),
        (MEMORY + OURS + 'action = "explode"', 5, "'release'"),
        ('[[rule]]\nname = "my rule"\naction = "leave"', 2, "cannot name a rule"),
        (OURS, 1, '"action" is missing'),
        (OURS + 'action = "remove"', 1, "would remove every held job"),
        (OURS + 'action = "vacate"\nstate = "held"', 1, "cannot vacate"),
        (OURS + 'action = "raise"\ncause = "transient"', 1, "use release"),
        (OURS + 'action = "notify"', 1, "nowhere to notify"),
        ('\n[rule]\nname = "x"', 2, "with two brackets"),
        ('[[hold]]\ncause = "memory"', 1, "would match every hold"),
        ('[notify]\nurl = "file:///etc/passwd"', 2, "must start with https://"),
        ("[limits]\n\nper_minute = true", 3, "integer"),
        ('act = "false"', 1, "boolean"),
    ],
)
def test_a_mistake_is_refused_with_its_line_and_cause(text, line, told):
    with pytest.raises(HtmedicError) as refusal:
        parsed(text)
    assert str(refusal.value).startswith(f"policy.toml:{line}: ")
    assert told in str(refusal.value)


def test_a_sound_file_is_not_searched_for_each_rules_line(monkeypatch):
    """That made the work quadratic."""
    monkeypatch.setattr("htmedic.policy.parsing.line_of", None)
    rules = "".join(f'[[rule]]\nname = "r{number}"\naction = "leave"\ncode = {number}\n' for number in range(1000))
    assert len(parsed(rules).rule) == len(parsed("").rule) + 1000
