"""A file server on loopback that can be down, and batches of real jobs that depend on it."""

import http.server
import threading
from http import HTTPStatus

from htmedic_protocol.eventlog.events import Code
from htmedic_protocol.eventlog.parser import EventParser
from tests.support.real_pool import cluster_of

# After a failed output transfer, HTCondor 23.9 leaves the slot vacating until it is killed.
FREEING_SLOTS = "MachineMaxVacateTime = 1\nKILLING_TIMEOUT = 1\n"


class FlakyServer(http.server.ThreadingHTTPServer):
    """A context manager. While it is `down`, it answers 503."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Answering)
        self.down, self.url = True, f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Answering(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(HTTPStatus.SERVICE_UNAVAILABLE if self.server.down else HTTPStatus.OK)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_PUT = do_GET

    def log_message(self, *_):
        pass


class Batch:
    """Its counts are from the schedd's own event log."""

    def __init__(self, pool, count, commands):
        self._pool, self.count = pool, count
        self.first = pool.submit({"executable": "/bin/sh", "transfer_executable": "false"} | commands, count=count)

    def _events(self, code):
        events = EventParser().parse((self._pool.state / "log" / "EventLog").read_bytes())
        return [event for event in events if (event.cluster, event.code) == (cluster_of(self.first), code)]

    @property
    def ever_held(self):
        return len({event.proc for event in self._events(Code.HELD)})

    @property
    def releases(self):
        return len(self._events(Code.RELEASED))

    @property
    def completed(self):
        return sum(event.exit_code == 0 for event in self._events(Code.TERMINATED))


def reading_from(pool, server, count):
    return Batch(pool, count, {"arguments": "\"-c 'test -e in'\"", "transfer_input_files": f"{server.url}/in"})


def writing_to(pool, destination, count):
    """`destination` is a folder or a URL."""
    remap = f'"out = {destination}/out.$(Process)"'
    commands = {"arguments": "\"-c 'echo result >out'\"", "transfer_output_files": "out"}
    return Batch(pool, count, commands | {"transfer_output_remaps": remap})
