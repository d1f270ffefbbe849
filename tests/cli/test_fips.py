"""OPENSSL_FORCE_FIPS_MODE does to the htcondor wheel's OpenSSL what a kernel in FIPS mode does."""

import signal
import subprocess
import sys

import pytest

from htmedic_protocol import fips
from tests.support.programs import environment, run

FIPS = {"OPENSSL_FORCE_FIPS_MODE": "1"}


def test_the_wheel_still_aborts():
    done = subprocess.run(
        ["sh", "-c", 'ulimit -c 0; exec "$0" -c "import classad2"', sys.executable],
        env=environment(FIPS),
        capture_output=True,
    )
    assert done.returncode == -signal.SIGABRT


@pytest.mark.parametrize(
    "command",
    ["up", "controller", "demo", "doctor --json", "remediate", "holds", "why 1.0", "resubmit 1.0 --yes", "record 1.0"],
)
def test_a_command_that_needs_the_bindings_refuses_and_names_fips(command, tmp_path):
    told = run(*command.split(), env=FIPS | {"HTMEDIC_STATE_DIR": str(tmp_path)}, status=1)
    assert told.stderr.startswith("htmedic: FIPS mode is on (OPENSSL_FORCE_FIPS_MODE is set)")


def test_the_agents_record_refuses_too():
    assert "FIPS mode is on" in run("record", "1.0", program="htmedic-agent", env=FIPS, status=1).stderr


def test_help_lists_every_command_and_those_without_the_bindings_work(tmp_path):
    def commands(env):
        return [line.split()[0] for line in run("--help", env=env).stdout.partition("Commands:\n")[2].splitlines()]

    assert commands(FIPS) == commands({})
    assert run("keys", "create", "--state-dir", tmp_path, env=FIPS).stdout.strip()


def test_the_kernels_flag_is_heeded_unless_the_bindings_load_all_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(fips, "_KERNEL_FLAG", flag := tmp_path / "fips_enabled")
    flag.write_text("1\n")
    fips.refuse_fips_mode()  # the real trial, whose OpenSSL does not see this flag
    monkeypatch.setattr(fips, "_import_aborts", lambda: True)
    with pytest.raises(fips.FipsRefusal, match="fips_enabled is 1"):
        fips.refuse_fips_mode()
    flag.write_text("0\n")
    fips.refuse_fips_mode()
