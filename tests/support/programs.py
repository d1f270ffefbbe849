"""htmedic's two commands, run as an operator runs them."""

import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import quote

from tests.support.waiting import wait_for

BIN = Path(sys.executable).parent


def environment(more=None):
    """Nothing of the caller's own htmedic or HTCondor is reachable unless a test names it."""
    kept = {name: value for name, value in os.environ.items() if not name.lower().startswith(("htmedic_", "_condor_"))}
    return kept | {"CONDOR_CONFIG": "/dev/null"} | (more or {})


def run(*words, program="htmedic", env=None, status=0, **options):
    """Checks the exit status, and that no traceback was shown."""
    options = {"stdin": subprocess.DEVNULL} | options if "input" not in options else options
    done = subprocess.run(
        [BIN / program, *map(str, words)], env=environment(env), capture_output=True, text=True, timeout=180, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert status is None or done.returncode == status, f"exit {done.returncode}: {done.stdout[-2000:]} {done.stderr}"
    return done


class Service:
    """A long-running command, with its output in `log`. It can be stopped and started again."""

    def __init__(self, command, log, env=None):
        self.command = [str(word) for word in command]
        self.log = log
        self.env = env or {}
        self.process = None

    def start(self):
        # A real pool's jobs live for moments. The other tests' load must not keep an agent from seeing them.
        priority = ["nice", "-n", "-15"] if "CONDOR_CONFIG" in self.env and os.geteuid() == 0 else []
        with open(self.log, "a") as log:
            self.process = subprocess.Popen(
                [*priority, *self.command], env=environment(self.env), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.process.kill()
            raise

    def __exit__(self, failure, *_):
        self.stop()
        output = self.log.read_text()
        if failure:
            print(output[-6000:])
        else:
            assert "Traceback" not in output, output


class Medic(Service):
    """`htmedic up`, `htmedic controller` or `htmedic demo`, with its state under `folder`."""

    def __init__(self, folder, *words, env=None, policy=None, settings=None, program=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.state_dir = folder / "state"
        self.policy_file = folder / "policy.toml"
        command = [*(program or [BIN / "htmedic"]), *words, "--state-dir", self.state_dir, "--console-port", 0]
        if words[0] == "controller" and "--listen" not in words:
            command += ["--listen", "127.0.0.1:0"]
        for flag, path, text in (
            ("--policy", self.policy_file, policy),
            ("--config", folder / "settings.toml", settings),
        ):
            if text is not None:
                path.write_text(text)
                command += [flag, path]
        super().__init__(command, folder / "medic.log", env)

    def start(self):
        (self.state_dir / "console.json").unlink(missing_ok=True)
        super().start()
        wait_for(lambda: self.process.poll() is not None or (self.state_dir / "console.json").exists(), "the console")
        return self

    @property
    def url(self):
        assert self.process.poll() is None, self.log.read_text()
        return json.loads((self.state_dir / "console.json").read_text())["url"]

    @property
    def token(self):
        return (self.state_dir / "console.token").read_text().strip()

    def post(self, path, **body):
        return self.get(path, json.dumps(body).encode())

    def get(self, path, body=None):
        """None for 404."""
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.url}/api/v1/{path}", body, headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            if error.code != 404:
                raise
        return None

    def run(self, *words, **options):
        return run(*words, env=self.env | {"HTMEDIC_STATE_DIR": str(self.state_dir)}, **options)

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout)

    def job(self, job):
        return self.get(f"jobs/{quote(job)}")

    def wait_for_job(self, job, condition):
        """`condition` is a state, or a function of the job."""
        holds = (lambda found: found["state"] == condition) if isinstance(condition, str) else condition
        return wait_for(
            lambda: (found := self.job(job)) and holds(found) and found,
            lambda: f"{job}: {condition}; it is {self.get(f'jobs/{quote(job)}?points=0')}",
        )

    def wait_for_decision(self, job, words):
        """The reason why nothing is done, once it has these words. It may first be one about the job's earlier state."""
        found = self.wait_for_job(job, lambda found: any(words in each["reason"] for each in found["decisions"][-1:]))
        return found["decisions"][-1]["reason"]

    def wait_for_action(self, job, outcome="done"):
        found = self.wait_for_job(job, lambda found: any(each["outcome"] == outcome for each in found["actions"]))
        return next(each for each in found["actions"] if each["outcome"] == outcome)

    def wait_until_in_sync(self, schedds=2, events=False):
        def ready():
            found = self.get("status")["schedds"]
            return sum(each["in_sync"] and each["events"] >= events for each in found) == schedds

        wait_for(ready, lambda: f"{schedds} schedds in sync: {self.get('status')}")
        return self


def repairs(found):
    """Its actions, without the advice on sizing that a job may get for as long as it is idle."""
    return [each for each in found["actions"] if (each["rule"], each["outcome"]) != ("siblings", "advised")]
