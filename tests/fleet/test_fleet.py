"""One fleet's life, in order: each test starts where the one before it ended. CI stops before the first long one."""

import json
import re
import time
from itertools import pairwise
from types import SimpleNamespace

import pytest

from tests.fleet.fleet import AGENT, CONTROLLER, INTERVAL_S
from tests.fleet.researcher import Researcher, browse
from tests.support.programs import repairs
from tests.support.waiting import wait_for

EVERY_HOST = {"medic", "ap", "open", "strict"}
WEBHOOK = "http://127.0.0.1:9/hooks/a-secret-of-the-site"
SITES_SECRETS = {"proxy": "what-the-proxy-alone-knows-0123456789", "smtp-password": 'the "mail" password'}
SINGLE_SIGN_ON = {"console_user_header": "X-Remote-User", "console_proxy_secret_file": "/etc/htmedic/secrets/proxy"}
SITES_FILES = ("/etc/htmedic/tls/site/cert", "/etc/htmedic/secrets/site.key")  # among those that the playbooks make
CONSOLE = "https://10.77.0.11:9632"
DEAD = SimpleNamespace(name="dead", address="10.77.0.1")  # the hosts' own bridge, where no sshd listens

# The controller of this release migrates the store and then dies. Its agent starts, and never sends.
BROKEN = {
    "controller/htmedic/store/schema.py": 'MIGRATIONS.append("DROP TABLE marks;")\n',
    "agent/htmedic_agent/uplink.py": "Uplink.send = lambda self: None\n",
}


def condor_state(host):
    found = "find /etc/condor ! -name known_hosts"  # which HTCondor writes as it runs
    files = f"{found} | sort; {found} -type f | sort | xargs sha256sum"
    return host.run(f"{files}; condor_config_val -dump | grep -Ev '^P?PID '")


def traces(host):
    paths = "/opt/htmedic* /etc/htmedic /var/*/htmedic* /usr/local/bin/* /etc/systemd/system/htmedic* /etc/systemd/*/*/htmedic*"
    return host.run(f"ls -d {paths} || true; grep -ho '^htmedic[^:]*' /etc/passwd /etc/group || true").split()


def secrets(hosts):
    files = "/var/lib/htmedic/keys/*.key /var/lib/htmedic/console.token /var/lib/htmedic-agent/node.key"
    files += " /etc/condor/passwords.d/htmedic* /etc/htmedic/home/*/.condor/tokens.d/* /etc/htmedic/tls/*/console.key"
    return {line for host in hosts.all for line in host.run(f"grep -hsv ^----- {files}", check=False).split()}


def certificate(hosts, asked):
    return hosts.medic.run(f"openssl x509 -noout -in /etc/htmedic/tls/*/console.pem {asked}")


def condor_pids(host):
    return host.run("pgrep -x 'condor_(master|schedd|startd)'")


@pytest.fixture(scope="module")
def before(hosts):
    return {host.name: (condor_state(host), condor_pids(host)) for host in hosts.all}


@pytest.fixture(scope="module")
def long_job(fleet, hosts):
    job = hosts.submit(
        {"executable": "/bin/sleep", "arguments": 3000, "requirements": f'Machine == "{hosts.open.machine}"'}
    )
    wait_for(lambda: hosts.job(job, "JobStatus") == ["2"] and samples(fleet, job), "the long job's samples")
    return job


@pytest.fixture(scope="module")
def alice(hosts):
    return Researcher(hosts.ap, "alice")


@pytest.fixture(scope="module")
def carol(hosts):
    return Researcher(hosts.ap, "carol")


@pytest.fixture(scope="module")
def held(fleet, hosts):
    """A job of each researcher, by their name."""
    jobs = {
        name: hosts.submit({"executable": "/bin/true", "hold": True, "batch_name": f"work-of-{name}"}, name)
        for name in ("alice", "carol")
    }
    wait_for(lambda: all(fleet.get(f"jobs/{job}").get("state") == "held" for job in jobs.values()), "the held jobs")
    return jobs


def is_served(researcher, held):
    return researcher.why(held[researcher.name])["problem"] is not None


def samples(fleet, job):
    return [sample["time"] for attempt in fleet.get(f"jobs/{job}").get("attempts", []) for sample in attempt["samples"]]


def test_an_inventory_with_two_controllers_is_refused(fleet, hosts, before):
    play = fleet.play("deploy.yml", groups={"htmedic_controller": [hosts.medic, hosts.ap]}, fails=True)
    assert play.says("must hold exactly one host, and it holds medic, ap")
    assert not play.changed


def test_a_host_in_fips_mode_is_refused_before_it_is_changed(fleet, hosts):
    hosts.open.run("mount -t tmpfs tmpfs /proc/sys; mkdir /proc/sys/crypto; echo 1 >/proc/sys/crypto/fips_enabled")
    try:
        play = fleet.play("deploy.yml", "--limit", "open", fails=True)
    finally:
        hosts.open.run("umount /proc/sys")
    assert play.says("FIPS mode is on") and play.says("python3-condor")
    assert (play.failed, traces(hosts.open)) == ({"open"}, [])


def test_a_check_of_a_bare_fleet_foresees_changes_and_makes_none(fleet, hosts, before):
    play = fleet.play("deploy.yml", "--check", "--diff", htmedic_self_service=True)
    assert play.changed == EVERY_HOST
    assert play.says("+QUEUE_SUPER_USERS = $(QUEUE_SUPER_USERS) htmedic")
    assert [(traces(host), condor_state(host)) for host in hosts.all] == [([], before[h.name][0]) for h in hosts.all]


def test_a_deploy_goes_on_past_a_dead_node_and_names_it(fleet, hosts):
    hosts.open.run("mkdir /etc/htmedic; cat >/etc/htmedic/client.toml", 'url = "https://by-hand.test"')
    play = fleet.play(
        "deploy.yml",
        groups={"htmedic_execute_nodes": [DEAD, hosts.open]},
        fails=True,
        htmedic_read_only=True,
        htmedic_anonymous_reads=True,
    )
    assert play.failed == {"dead"}
    assert play.says("reporting: 2 of 3 nodes unreachable: - dead")
    assert fleet.ask("status")["mode"] == "advising"


def test_without_self_service_only_the_agents_port_opens_and_users_get_no_command(hosts):
    listening = hosts.medic.run(
        "awk '$4 == \"0A\" && $8 == '$(id -u htmedic)' { print $2 }' /proc/net/tcp /proc/net/tcp6"
    )
    assert [int(each[-4:], 16) for each in listening.split() if not each.startswith("0100007F:")] == [9631]
    assert not hosts.ap.has("/usr/local/bin/htmedic /etc/htmedic/client*")
    assert "by-hand" in hosts.open.run("cat /etc/htmedic/client.toml; rm /etc/htmedic/client.toml")


def test_a_read_only_controller_has_no_right_to_write(fleet, hosts):
    wait_for(lambda: [each["in_sync"] for each in fleet.get("status")["schedds"]] == [True], "the schedd")
    assert "it refuses this user WRITE access" in hosts.medic.run("runuser -u htmedic htmedic doctor", check=False)
    assert "htmedic" not in hosts.ap.run("condor_config_val -subsystem SCHEDD QUEUE_SUPER_USERS ALLOW_WRITE")


def test_the_services_are_unprivileged_and_an_agent_has_only_its_own_libraries(hosts):
    for host, unit, user in ((hosts.medic, CONTROLLER, "htmedic"), (hosts.open, AGENT, "htmedic-agent")):
        status = host.run(f"cat /proc/{host.unit(unit, 'MainPID')}/status")
        assert f"Uid:\t{host.run(f'id -u {user}')}\t" in status
        assert all(line in status for line in ("CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"))
        assert int(host.run(f"cat /proc/{host.unit(unit, 'MainPID')}/oom_score_adj")) <= 0  # a job's is 800
        kind, pinged, memory = host.unit(unit, "Type", "WatchdogTimestampMonotonic", "MemoryMax")
        assert (kind, int(pinged) > 0, memory.isdigit()) == ("notify", True, True)
    installed = hosts.open.run("cd /opt/htmedic/agent/current/lib/*/site-packages; ls -d *.dist-info").split()
    assert {name.split("-")[0] for name in installed} == {
        "htcondor",
        "htmedic",
        "msgpack",
        "psutil",
        "pyzmq",
        "structlog",
        "webencodings",
    }


def test_acting_and_self_service_are_turned_on_and_the_sites_settings_are_extended(fleet, hosts, before):
    policy = fleet.folder / "policy.toml"
    policy.write_text(f'# {{{{ not a template }}}}\n[notify]\nurl = "{WEBHOOK}"\n')
    fleet.variables |= {"htmedic_controller_act": True, "htmedic_controller_policy": str(policy)}
    fleet.variables |= {"htmedic_self_service": True, "htmedic_controller_secrets": SITES_SECRETS}
    fleet.variables |= {"htmedic_controller_settings": SINGLE_SIGN_ON}
    play = fleet.play("deploy.yml", "--limit", "medic,ap", "--diff", "-vvv")
    authority = hosts.medic.run("grep -v ^----- /etc/htmedic/tls/*/authority.key").split()
    unseen = (*secrets(hosts), *authority, WEBHOOK, SITES_SECRETS["proxy"], '" password')
    assert not [secret for secret in unseen if secret in play.output]
    assert (
        hosts.medic.run("runuser -u htmedic cat /etc/htmedic/secrets/smtp-password") == SITES_SECRETS["smtp-password"]
    )
    assert hosts.medic.run("find /etc/htmedic/secrets/* /etc/htmedic/tls/*/*.key -perm /077") == ""
    assert hosts.medic.run("cat /etc/htmedic/policy.toml") == policy.read_text().strip()

    asked = "condor_config_val -schedd QUEUE_SUPER_USERS ALLOW_WRITE EVENT_LOG EVENT_LOG_MAX_ROTATIONS"
    assert hosts.ap.run(asked).splitlines() == [
        "root condor bob htmedic",
        "alice@* carol@* condor@* htmedic@pool.test",
        "/var/log/condor/EventLog",
        "7",
    ]
    assert condor_pids(hosts.ap) == before["ap"][1]
    assert (condor_state(hosts.open), condor_pids(hosts.open)) == before["open"]
    assert "htmedic@pool.test may act on every job" in [each["text"] for each in fleet.ask("doctor")["findings"]]


def test_each_researcher_is_told_why_of_their_own_job_and_refused_the_others(alice, carol, held):
    for one, other in ((alice, carol), (carol, alice)):
        assert is_served(one, held)
        refusal = one.refusal(f"htmedic why {held[other.name]}")
        assert "no job" in refusal and other.name not in refusal


def test_why_is_whole_though_the_schedd_is_older_than_the_bindings_and_users_may_not_read_the_collector(
    fleet, hosts, carol
):
    job = hosts.submit({"executable": "/bin/true", "request_cpus": 999}, "carol")
    wait_for(lambda: fleet.get(f"jobs/{job}").get("waiting"), "the controller's look at the job")
    assert json.loads(carol.run(f"htmedic why {job} --json 2>&1"))["problem"] == "never_matches"
    assert hosts.ap.run("find /tmp -user carol") == ""
    carol.run(f"condor_rm {job}")


def test_each_researchers_link_opens_the_console_once_and_on_their_own_jobs(hosts, alice, carol, held):
    for one, other in ((alice, carol), (carol, alice)):
        link, pages = one.console_link(), ["jobs", f"jobs/{held[one.name]}", f"jobs/{held[other.name]}"]
        _, listed, own, others = browse(hosts.ap, link, *(f"{CONSOLE}/{page}" for page in pages))
        assert (listed[0], own[0], others[0]) == (200, 200, 404)
        assert f"work-of-{one.name}" in own[1] and other.name not in listed[1] + others[1]
        assert browse(hosts.ap, link, f"{CONSOLE}/jobs")[1][0] == 401


def test_a_damaged_or_expired_token_and_the_same_name_in_another_domain_are_refused(hosts, alice, held):
    def token(user, lifetime_s=600):
        key = f"htmedic-{hosts.ap.machine}-users"
        return hosts.ap.run(f"condor_token_create -key {key} -authz READ -identity {user} -lifetime {lifetime_s}")

    expired, made = token("alice@pool.test", 1), time.time()
    good, why = token("alice@pool.test"), f"htmedic why {held['alice']}"
    damaged = good[:-10] + ("B" if good[-10] == "A" else "A") + good[-9:]
    assert "held" in alice.run(f"{alice.given(good)} {why}")
    assert "does not accept the token" in alice.refusal(f"{alice.given(damaged)} {why}")
    assert "may not vouch" in alice.refusal(f"{alice.given(token('alice@other.test'))} {why}")
    wait_for(lambda: time.time() > made + 2, "the token to expire")
    assert "expired" in alice.refusal(f"{alice.given(expired)} {why}")


def test_the_proxys_header_is_refused_from_elsewhere_even_with_its_secret(fleet, hosts, held):
    headers = {"X-Remote-User": "alice@pool.test", "X-HTMedic-Proxy-Secret": SITES_SECRETS["proxy"]}
    [(status, text)] = browse(hosts.ap, f"{CONSOLE}/jobs/{held['alice']}", headers=headers)
    assert (status, "counts only from the site's proxy" in text) == (403, True)
    local = json.loads(hosts.medic.run("cat /var/lib/htmedic/console.json"))["url"]
    assert browse(hosts.medic, f"{local}/jobs/{held['alice']}", authority=None, headers=headers)[0][0] == 200


def test_doctor_checks_the_path_from_an_access_point_where_only_htmedic_trusts_the_certificate(hosts, carol):
    assert "carol@pool.test" in carol.run("htmedic doctor")
    carol.run("grep -v ca_file /etc/htmedic/client.toml >no-authority.toml")
    assert "is not trusted" in carol.refusal("HTMEDIC_CLIENT_CONFIG=no-authority.toml htmedic doctor")


def test_the_timer_renews_a_certificate_that_is_near_its_end(hosts):
    hosts.medic.run(
        "cd /etc/htmedic/tls/*/; openssl x509 -in console.pem -key authority.key -days 80 -out short; mv short console.pem"
    )
    assert hosts.medic.unit("htmedic-certificate.timer", "ActiveState", "UnitFileState") == ("active", "enabled")
    hosts.medic.run("systemctl start htmedic-certificate")
    assert certificate(hosts, f"-checkend {360 * 86400}") == "Certificate will not expire"


def test_a_node_is_added_without_a_restart_of_anything_else(fleet, hosts):
    pids = fleet.pids()
    play = fleet.play("deploy.yml", "--limit", "strict")
    assert play.changed == {"strict"}
    assert fleet.pids() | {"strict": "0"} == pids
    assert {name: node["state"] for name, node in fleet.nodes().items()} == {
        h.machine: "reporting" for h in hosts.agents
    }


def test_a_job_held_for_its_run_time_is_repaired_across_hosts(fleet, hosts, long_job):
    there = f'Machine == "{hosts.strict.machine}"'  # whose startd tells only those with a token what it runs
    job = hosts.submit({"executable": "/bin/sleep", "arguments": 9, "allowed_job_duration": 6, "requirements": there})
    wait_for(lambda: hosts.job(job, "JobStatus", "ExitCode") == ["4", "0"], lambda: fleet.ask(f"job {job}"))
    found = wait_for(lambda: (each := fleet.get(f"jobs/{job}"))["state"] == "completed" and each, "its completion")
    assert [(action["kind"], action["outcome"]) for action in repairs(found)] == [("raise_and_release", "done")]
    assert [(each["node"], bool(each["samples"])) for each in found["attempts"]] == [(hosts.strict.machine, True)] * 2
    assert fleet.nodes()[hosts.ap.machine]["schedds"] == [hosts.ap.machine]


def test_a_second_run_changes_nothing(fleet):
    pids = fleet.pids()
    play = fleet.play("deploy.yml")
    assert (play.changed, fleet.pids()) == (set(), pids)
    assert play.says("reporting: 3 of 3 nodes")


@pytest.mark.long
def test_a_bad_policy_is_not_installed(fleet, hosts):
    bad, pids = fleet.folder / "bad.toml", fleet.pids()
    bad.write_text('[[rule]]\nname = "memory"\nmax_memory = "lots"\n')
    play = fleet.play("deploy.yml", "--limit", "medic", fails=True, htmedic_controller_policy=str(bad))
    assert re.search(r"policy\.toml:3: .*lots", " ".join(play.output.split()))
    assert ("lots" in hosts.medic.run("cat /etc/htmedic/policy.toml"), fleet.pids()) == (False, pids)


@pytest.mark.long
def test_an_upgrade_and_a_key_rotation_lose_no_sample(fleet, hosts, long_job, alice, held):
    releases, old_secrets, old_samples = fleet.releases(), secrets(hosts), samples(fleet, long_job)
    newer = {"protocol/htmedic_protocol/__init__.py": '__version__ += "+newer"\n'}
    fleet.variables["htmedic_source"] = fleet.checkout("newer", newer)
    play = fleet.play("upgrade.yml", "-e", '{"htmedic_batches": [1, 2]}')
    assert play.output.count("PLAY [Start the agents]") == 2
    assert not set(fleet.releases().values()) & set(releases.values())
    assert all(each["version"].endswith("+newer") for each in (fleet.ask("status"), *fleet.nodes().values()))
    assert alice.run("htmedic --version").endswith("+newer")
    assert "state.db" in hosts.medic.run("tar -tf /var/backups/htmedic/before-upgrade.tar.gz").split()

    play = fleet.play("rotate-keys.yml", "--diff", "-vvv")
    new_secrets = secrets(hosts)
    assert new_secrets & old_secrets == {hosts.medic.run("cat /var/lib/htmedic/console.token")}
    assert not [secret for secret in new_secrets | old_secrets if secret in play.output]
    assert is_served(alice, held)
    assert [len(node["keys"]) for node in fleet.ask("keys list")["nodes"]] == [1, 1, 1]

    rotated = time.time()
    times = wait_for(lambda: (found := samples(fleet, long_job))[-1] > rotated and found, "a later sample")
    assert times[: len(old_samples)] == old_samples
    assert [(node["missing_batches"], node["problems"]) for node in fleet.nodes().values()] == [(0, [])] * 3
    # The agent takes no sample while it restarts, which it did twice. All other time is covered, the controller's too.
    lines = hosts.open.run(f"journalctl -u {AGENT} -o short-unix | grep -E 'agent (started|stopped)'").splitlines()
    restarts = [float(line.split()[0]) for line in lines[1:]]
    assert len(restarts) == 4
    gaps = [(early, late) for early, late in pairwise(times) if late - early > 4 * INTERVAL_S]
    assert [gap for gap in gaps if not any(gap[0] < moment < gap[1] for moment in restarts)] == []
    assert "error" not in [each["level"] for each in fleet.ask("doctor")["findings"]]


@pytest.mark.long
def test_a_controller_that_fails_its_upgrade_goes_back_with_its_state_and_its_name(fleet, hosts, alice, held):
    releases, actions = fleet.releases(), fleet.ask("actions")
    broken = {"htmedic_source": fleet.checkout("broken", BROKEN), "htmedic_agent_controller": "node1.v6.test"}
    play = fleet.play("upgrade.yml", "--limit", "medic", fails=True, **broken)
    assert play.says(f"is back at {releases['medic']}, with its earlier settings and the state in")
    assert (fleet.releases(), fleet.ask("actions")) == (releases, actions)
    fleet.wait_to_hear(hosts.agents, time.time())
    assert is_served(alice, held)


@pytest.mark.long
def test_an_agent_that_falls_silent_goes_back_and_stops_the_upgrade(fleet, hosts):
    releases, pids = fleet.releases(), fleet.pids()
    broken = {"htmedic_source": str(fleet.folder / "broken"), "htmedic_report_timeout": 3}
    play = fleet.play("upgrade.yml", "--limit", "htmedic_execute_nodes", fails=True, **broken)
    assert play.says(f"The agent is back at {releases['open']}")
    assert (play.failed, fleet.releases(), fleet.pids()["strict"]) == ({"open"}, releases, pids["strict"])
    fleet.wait_to_hear([hosts.open], time.time())


@pytest.mark.long
def test_a_killed_agent_returns_and_the_job_has_noticed_nothing(fleet, hosts, long_job):
    hosts.open.run(f"systemctl kill --signal KILL {AGENT}")
    wait_for(lambda: hosts.open.unit(AGENT, "NRestarts", "SubState") == ("1", "running"), "the agent's return")
    assert hosts.job(long_job, "JobStatus", "NumShadowStarts") == ["2", "1"]
    assert hosts.open.run("pgrep -x sleep")
    hosts.ap.run(f"runuser -u alice condor_rm {long_job}")


@pytest.mark.long
def test_firewalld_is_left_alone_when_told_and_an_access_point_that_it_shuts_out_fails(fleet, hosts):
    hosts.medic.run(
        "firewall-offline-cmd --add-port 9618/tcp; systemctl enable --now firewalld; firewall-cmd --add-port 7777/tcp"
    )
    fleet.variables["htmedic_controller_settings"] = {"console_url": "https://node1.pool.test:9632"}
    play = fleet.play("deploy.yml", "--limit", "medic,ap", fails=True, htmedic_controller_firewall=False)
    assert (play.failed, play.says("this host cannot use https://node1.pool.test:9632")) == ({"ap"}, True)
    assert hosts.medic.open_ports() == [{"9618/tcp", "7777/tcp"}, {"9618/tcp"}]


@pytest.mark.long
def test_the_new_name_has_a_certificate_and_the_old_ones_are_gone(hosts, alice, held):
    assert hosts.medic.run("cd /etc/htmedic/tls; ls -d */") == "node1.pool.test/"
    hosts.medic.run("firewall-cmd --add-port 9632/tcp")
    assert is_served(alice, held)
    hosts.medic.run("firewall-cmd --remove-port 9632/tcp")


@pytest.mark.long
def test_firewalld_is_left_alone_by_a_check(fleet, hosts):
    assert fleet.play("deploy.yml", "--limit", "medic", "--check").changed == {"medic"}
    assert hosts.medic.open_ports() == [{"9618/tcp", "7777/tcp"}, {"9618/tcp"}]
    assert not hosts.open.reaches(hosts.medic.address, 9631)


@pytest.mark.long
def test_the_sites_own_certificate_port_and_mail_serve_researchers_through_firewalld(fleet, hosts, alice, held):
    made = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=medic -addext subjectAltName=DNS:node1.v6.test"
    authority = fleet.folder / "site.pem"
    cert, key = SITES_FILES
    authority.write_text(
        hosts.medic.run(f"mkdir $(dirname {cert}); {made} -keyout {key} -out {cert}; chown htmedic {key}; cat {cert}")
    )
    policy = fleet.folder / "apprise.toml"
    policy.write_text('[notify]\napprise = "mmost://127.0.0.1:9/a0secret0of0the0chat"\n')
    mail = {"server": "127.0.0.1", "port": 9, "sender": "htmedic@pool.test", "domains": ["pool.test"]}
    mail |= {"username": "htmedic", "password_file": "/etc/htmedic/secrets/smtp-password"}
    console = {"console_port": 9700, "console_url": "https://node1.v6.test:9700"}
    console |= {"console_tls_cert": cert, "console_tls_key": key, "mail": mail}
    given = {"htmedic_client_ca_file": str(authority), "htmedic_controller_policy": str(policy)}
    play = fleet.play(
        "deploy.yml", "--limit", "medic,ap", "--diff", "-vvv", htmedic_controller_settings=console, **given
    )
    assert "a0secret" not in play.output and '" password' not in play.output
    assert "a0secret" in hosts.medic.run("cat /etc/htmedic/policy.toml")
    assert json.loads(alice.run("htmedic mail status --json"))["enabled"]
    assert all(hosts.open.reaches(to, port) for to in (hosts.medic.address, "fd77::1") for port in (9631, 9700))
    assert is_served(alice, held)
    assert hosts.medic.run("ls -A /etc/htmedic/tls") == "site"
    assert not hosts.medic.has("/etc/systemd/system/htmedic-cert*")


@pytest.mark.long
def test_turning_self_service_off_closes_its_port_and_takes_its_parts_away(fleet, hosts):
    del fleet.variables["htmedic_controller_settings"]
    off = {"htmedic_self_service": False, "htmedic_controller_secrets": {}}
    fleet.play("deploy.yml", "--limit", "medic,ap", **off)
    assert hosts.medic.open_ports() == [{"9618/tcp", "7777/tcp", "9631/tcp"}, {"9618/tcp", "9631/tcp"}]
    assert sorted(hosts.medic.run("find /etc/htmedic/tls /etc/htmedic/secrets -type f").split()) == sorted(SITES_FILES)
    hosts.medic.run(f"rm -r /etc/htmedic/tls {SITES_FILES[1]}")
    assert not hosts.ap.has("/usr/local/bin/htmedic /opt/htmedic/client /etc/htmedic/client* /etc/condor/*/*-users")
    assert "ISSUER" not in hosts.ap.run("cat /etc/condor/config.d/*")
    assert not fleet.play("deploy.yml", "--limit", "medic", **off).changed


@pytest.mark.long
def test_agents_reach_the_controller_by_whichever_version_of_ip_they_share(fleet, hosts):
    hosts.strict.run(
        "echo 'fd77::99 node1.both.test' | cat - /etc/hosts | grep -v '^fd77::1 ' >/tmp/h; cp /tmp/h /etc/hosts"
    )
    names = {"ap": "fd77::1", "open": "node1.v6.test", "strict": "node1.both.test"}
    fleet.variables |= {"names": names, "htmedic_agent_controller": "{{ names[inventory_hostname] }}"}
    play = fleet.play("deploy.yml")  # which also turns self-service on again
    assert (play.changed, play.says("reporting: 3 of 3 nodes")) == (EVERY_HOST, True)
    fleet.wait_to_hear(hosts.agents, time.time())
    connected = hosts.medic.run(
        "grep -E '^ *[0-9]+: \\w+:259F \\w+:\\w+ 01' /proc/net/tcp6"
    ).splitlines()  # to port 9631
    assert sorted("FFFF0000" in line for line in connected) == [False, False, True]  # one is IPv4


@pytest.mark.long
def test_the_services_return_after_a_reboot(fleet, hosts, alice, held):
    for host in (hosts.strict, hosts.medic):
        host.power_off()
        host.boot()
    fleet.wait_to_hear(hosts.agents, time.time())
    assert hosts.medic.unit(CONTROLLER, "SubState") == "running"
    wait_for(lambda: [each["in_sync"] for each in fleet.get("status")["schedds"]] == [True], "the schedd")
    assert is_served(alice, held)


@pytest.mark.long
def test_a_retired_nodes_key_stops_working_though_the_node_is_out_of_reach(fleet, hosts):
    pids, lost = fleet.pids(), SimpleNamespace(name="open", address=DEAD.address)
    play = fleet.play("retire.yml", "--limit", "open", groups={"htmedic_execute_nodes": [lost, hosts.strict]})
    assert play.says("Its key is revoked, but its files are still there")
    retired = time.time()
    wait_for(lambda: fleet.get("status")["messages"].get("unauthenticated"), "its messages to be refused")
    fleet.wait_to_hear([hosts.ap, hosts.strict], retired)
    node = fleet.nodes()[hosts.open.machine]
    assert (node["state"], node["seen"] < retired, fleet.pids()) == ("revoked", True, pids)


@pytest.mark.long
def test_uninstall_leaves_htcondor_as_it_was(fleet, hosts, before):
    assert hosts.medic.open_ports() == [{"9618/tcp", "9631/tcp", "9632/tcp"}] * 2
    fleet.play("uninstall.yml")
    assert hosts.medic.open_ports() == [{"9618/tcp"}] * 2
    assert [condor_state(host) for host in hosts.all] == [before[host.name][0] for host in hosts.all]
    assert condor_pids(hosts.ap) == before["ap"][1]
    wait_for(lambda: hosts.ap.run("condor_config_val -schedd QUEUE_SUPER_USERS") == "root condor bob", "the reconfig")
    assert [traces(host) for host in hosts.agents] == [[], [], []]
    assert traces(hosts.medic) == ["/var/backups/htmedic", "/var/lib/htmedic", "htmedic", "htmedic"]


@pytest.mark.long
def test_an_access_point_that_is_the_controllers_host_shares_its_command(fleet, hosts):
    hosts.medic.run("firewall-cmd --permanent --zone internal --add-port 9631/tcp")
    hosts.medic.run("firewall-cmd --zone home --add-port 9631/tcp")
    only_nodes = "rule family=ipv4 source address=192.0.2.0/24 port port=9631 protocol=tcp accept"
    hosts.medic.run(f"firewall-cmd --zone dmz --add-rich-rule '{only_nodes}'")
    hosts.medic.run(
        "echo 'DAEMON_LIST = $(DAEMON_LIST) SCHEDD' >/etc/condor/config.d/60-ap.conf; systemctl reload condor"
    )
    wait_for(
        lambda: hosts.medic.machine in hosts.medic.run("condor_status -schedd -af Name", check=False), "its schedd"
    )
    fleet.groups["htmedic_access_points"], fleet.variables["names"] = [hosts.medic], {"medic": hosts.medic.machine}
    fleet.play("deploy.yml", "--limit", "medic", htmedic_controller_firewall_zones=["internal", "work", "home", "dmz"])
    assert "alice@pool.test" in Researcher(hosts.medic, "alice").run("htmedic doctor")
    assert not hosts.medic.has("/opt/htmedic/client")


@pytest.mark.long
def test_uninstall_closes_ports_while_firewalld_is_stopped_but_none_that_the_site_opened(fleet, hosts):
    asked = (
        "for zone in public internal work home dmz; do echo $(firewall-offline-cmd --zone $zone --list-ports),; done"
    )
    both = "9631/tcp 9632/tcp,"
    assert hosts.medic.run(asked).splitlines() == ["9618/tcp,", both, both, "9632/tcp,", "9632/tcp,"]
    hosts.medic.run("systemctl stop firewalld")
    fleet.play("uninstall.yml", "--limit", "medic", "-e", "htmedic_purge=true")
    assert (hosts.medic.run(asked).split(), traces(hosts.medic)) == (["9618/tcp,", "9631/tcp,", ",", ",", ","], [])
