"""`htmedic controller` with a fuse: at a chosen call to a schedd, the controller is killed or the schedd is stopped.

A test arms it by writing the file that HTMEDIC_TEST_FUSE names. The file is deleted when the fuse blows.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from htmedic.schedd.condor import CondorQueue, CondorSite
from tests.support.intercepting import Intercepted

COMMAND = [sys.executable, "-c", "from tests.support.fused import main; main()"]


def environment(path):
    imports = filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[2])])
    return {"HTMEDIC_TEST_FUSE": str(path), "PYTHONPATH": os.pathsep.join(imports)}


def arm(path, step, schedd_pid=None, delay_s=0.0):
    """Before the changing call numbered `step`; or, with a schedd's pid, `delay_s` into that call."""
    path.write_text(json.dumps({"step": step, "schedd": schedd_pid, "delay_s": delay_s}))


def _burn(_method, call):
    """A kill after one call is a kill before the next, except after the last. Steps count both, so none is missed."""
    path = Path(os.environ["HTMEDIC_TEST_FUSE"])
    if not path.exists():
        return call()
    fuse = json.loads(path.read_text())
    if fuse["step"] > (0 if fuse["schedd"] else 1):
        path.write_text(json.dumps(fuse | {"step": fuse["step"] - 1}))
        return call()
    if fuse["schedd"]:  # from another process, as the bindings hold the interpreter's lock
        script = f"echo; sleep {fuse['delay_s']}; kill -STOP {fuse['schedd']}; rm {path}.lit"
        path.rename(f"{path}.lit")
        subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE).stdout.readline()
        return call()
    if fuse["step"]:
        call()
    path.unlink()
    os.kill(os.getppid(), signal.SIGKILL)
    os._exit(1)


def _queue(_site, name):
    return Intercepted(CondorQueue(name), _burn)


def main():
    from htmedic.cli import main

    CondorSite.queue = _queue
    main()
