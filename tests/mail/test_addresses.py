"""Where a digest goes."""

import pytest

from htmedic.mail.addresses import is_allowed, plain_address
from htmedic_protocol.errors import HtmedicError


@pytest.mark.parametrize(
    "text",
    [
        *("a@pool.example, b@pool.example", "a@pool.example b", "a@pool.example\r\nBcc: b", "a@pool.example\n"),
        *("A <a@pool.example>", "a%far.example@pool.example", "far!a@pool.example", "a@far.example@pool.example"),
        *(
            '"a@far.example"@pool.example',
            "|sh@pool.example",
            "/tmp/a@pool.example",
            "-a@pool.example",
            "a@[127.0.0.1]",
        ),
        *(
            "=?utf-8?q?a?=@pool.example",
            "é@pool.example",
            "a@pöol.example",
            "a..b@pool.example",
            "a@",
            "@pool.example",
            "a",
        ),
    ],
)
def test_only_one_plain_address_is_an_address(text):
    assert plain_address(text) is None


def test_a_domain_is_allowed_whole_and_those_beneath_only_with_a_star():
    domains = ["pool.example", "*.lab.example"]
    hosts = ["pool.example", "a.lab.example", "a.pool.example", "xpool.example", "xlab.example", "pool.example.far"]
    assert [is_allowed(f"a@{host}", domains) for host in hosts] == [True, True, False, False, False, False]


@pytest.mark.parametrize(
    ("attributes", "email_domain", "address"),
    [
        ("", "", "alice@pool.example"),
        ("", "mail.lab.example", "alice@mail.lab.example"),
        ('UidDomain = "a.lab.example"', "", "alice@a.lab.example"),
        ('UidDomain = "a.lab.example"', "mail.lab.example", "alice@mail.lab.example"),
        ('NotifyUser = "group"', "mail.lab.example", "group@mail.lab.example"),
        ('NotifyUser = "a.b+c@X.Lab.Example"', "", "a.b+c@x.lab.example"),
        ('NotifyUser = "alice@far.example"', "", "alice@pool.example"),
        ('NotifyUser = "bob@pool.example, eve@pool.example"', "", "alice@pool.example"),
        (r'NotifyUser = "bob@pool.example\nBcc: eve@pool.example"', "", "alice@pool.example"),
        ("NotifyUser = 7", "", "alice@pool.example"),
    ],
)
def test_the_address_follows_htcondors_rules_within_the_sites(mail, attributes, email_domain, address):
    mail.pool.schedd.configuration["EMAIL_DOMAIN"] = email_domain
    mail.turn_on().held(attributes=attributes)
    (digest,) = mail.gathered()
    assert (digest.recipients, digest["To"]) == ([address], address)


def test_a_jobs_address_hears_only_of_the_jobs_that_name_it(mail):
    mail.turn_on().held("alice", 'NotifyUser = "bob"', "the first fault")
    mail.held("alice", "", "the second fault")
    mail.held("bob", "", "the third fault")
    told = {
        (each["To"], word) for each in mail.gathered() for word in ("first", "second", "third") if word in each.text
    }
    assert told == {("bob@pool.example", "first"), ("alice@pool.example", "second"), ("bob@pool.example", "third")}
    assert len(mail.server.received) == 3


def test_an_owners_jobs_cannot_spray_mail(mail):
    mail.turn_on()
    for number in range(10):
        mail.held(attributes=f'NotifyUser = "person{number}"')
    assert len(mail.gathered()) == 4
    assert mail.server.to("alice@pool.example")[0]["Subject"] == "[htmedic] 7 jobs held"


@pytest.mark.parametrize(("domain", "expected"), [("x.lab.example", ["bob@x.lab.example"]), ("other.example", [])])
def test_a_namesake_in_another_domain_is_another_person(mail, domain, expected):
    mail.turn_on(email_domain="pool.example").held("bob", f'User = "bob@{domain}"', "the stranger's fault")
    mail.held("bob")
    digests = mail.gathered()
    assert [each["To"] for each in digests if "stranger" in each.text] == expected
    assert [each["Subject"] for each in mail.server.to("bob@pool.example")] == ["[htmedic] 1 job held"]


def test_a_digest_waits_for_a_schedd_that_cannot_say_its_domain(mail):
    def silent(*_, **__):
        raise HtmedicError("no answer")

    mail.turn_on().held()
    mail.ask = silent
    assert not mail.gathered()
    assert "cannot be asked for EMAIL_DOMAIN" in mail.rounds.problem()
    del mail.ask
    assert len(mail.round(60)) == 1
    assert not mail.rounds.problem()
