"""The demo, from the checkout and from an installed package."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import Medic, environment
from tests.support.waiting import wait_for

PROJECT = Path(__file__).parents[2]


def test_the_demo_repairs_a_job_and_every_command_can_look_at_it(tmp_path):
    with Medic(tmp_path, "demo") as medic:
        wait_for(lambda: "repaired: it completed" in medic.log.read_text(), "a repair")
        assert "SIMULATED" in medic.log.read_text()
        job = medic.job("1.0")
        assert all(attempt["samples"] and attempt["processes"] for attempt in job["attempts"])
        assert job["actions"][0]["outcome"] == "done"
        for words, shown in (
            ("status", "a simulated pool"),
            ("jobs --state completed", "completed"),
            ("job 1.0", "request_memory"),
            ("why 1.0", "more memory than it asked for"),
            ("nodes", "reporting"),
            ("actions", "done"),
        ):
            assert shown in " ".join(medic.run(*words.split()).stdout.split())
        assert not [line for line in medic.run("job", "1.0").stdout.splitlines() if line.endswith("  ")]
        told = medic.log.read_text().splitlines()
        assert len(told) <= 16 and all(len(line) <= 80 for line in told if "/" not in line)
        hints = [line for line in told if line.startswith("  ")]
        assert any("undo" in hint for hint in hints)
        for hint in hints:
            done = subprocess.run(hint, shell=True, cwd="/", env={"PATH": os.defpath}, capture_output=True, text=True)
            assert done.returncode == 0 and "CONDOR_CONFIG" not in done.stderr, (hint, done.stderr)

        def problems():
            return {group["problem"] for group in medic.get("problems")["groups"]}

        wanted = {"never_matches", "missing_software", "crash", "restart_loop", "permanent"}
        wait_for(lambda: problems() >= wanted and medic.get("suspects")["suspects"], lambda: f"more than {problems()}")
        wait_for(lambda: "as a trial" in medic.run("actions", "--rule", "transient").stdout, "a trial")
        assert medic.stop() == 0


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.long
def test_an_install_runs_the_demo_outside_the_checkout(tmp_path, source):
    """Only htmedic is installed afresh; its dependencies are this environment's."""

    def call(*command, **options):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    pip, target = (sys.executable, "-m", "pip", "--disable-pip-version-check"), tmp_path / "installed"
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    if source == "wheel":
        call(*pip, "wheel", *offline, PROJECT)
    elif not (PROJECT / ".git").exists():
        pytest.skip("needs a git checkout")
    wanted = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{PROJECT.as_uri()}"
    call(*pip, "install", *offline, "--target", target, wanted)

    # -S leaves out the .pth file through which the checkout would be found.
    python = (sys.executable, "-S", "-P")
    env = environment({"PYTHONPATH": ":".join([str(target), *(path for path in sys.path if "site-packages" in path)])})
    assert call(*python, "-c", "import htmedic; print(htmedic.__file__)", env=env).startswith(str(target))
    command = [*python, target / "bin" / "htmedic", "demo", "--json"]
    with subprocess.Popen([*command, "--duration", "90"], cwd=tmp_path, env=env, stdout=subprocess.PIPE) as demo:
        first = json.loads(demo.stdout.readline())
        demo.terminate()
    assert (first["simulated"], first["state"], demo.returncode) == (True, "held", 0)
