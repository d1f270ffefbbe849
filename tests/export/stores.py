"""What series are sent to: Debian's real servers on loopback, and a stand-in that answers as it is told."""

import json
import struct
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import cramjam

from tests.support.needs import need_programs
from tests.support.programs import Service
from tests.support.real_pool import free_port
from tests.support.waiting import wait_for

STALE = "stale"


class RealStore(Service):
    def __init__(self, program, folder):
        need_programs(program)
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}/api/v1/write"
        (folder / "prometheus.yml").write_text("")
        flags = {
            "prometheus": [
                f"--web.listen-address={self.address}",
                f"--storage.tsdb.path={folder}/data",
                f"--config.file={folder}/prometheus.yml",
                "--web.enable-remote-write-receiver",
            ],
            "victoria-metrics": [
                f"-httpListenAddr={self.address}",
                f"-storageDataPath={folder}/data",
                "-search.latencyOffset=0",
                "-search.disableCache",
                "-memory.allowedBytes=100MB",
            ],
        }
        super().__init__([program, *flags[program]], folder / "store.log")

    def start(self):
        super().start()
        wait_for(lambda: self._get("-/ready") is not None, self.log.read_text)
        return self

    def _get(self, path):
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://{self.address}/{path}"
            ) as got:
                return got.read()
        except urllib.error.HTTPError as error:
            assert error.code in (404, 503), error.read()
        except OSError:
            pass
        return None

    def query(self, expression, time):
        if self.command[0] == "victoria-metrics":
            self._get("internal/force_flush")
        return json.loads(self._get("api/v1/query?" + urlencode({"query": expression, "time": time})))["data"]["result"]

    def values(self, selector, time):
        return [(at, float(value)) for found in self.query(f"{selector}[1d]", time) for at, value in found["values"]]


class StandIn(ThreadingHTTPServer):
    """Answers with `answers`, and then with 204."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}/write?tenant=1"
        self.answers, self.requests = [], []
        self.hang_up = False
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def series(self, metric):
        """Times and values, in the order in which they were accepted, by run or else by node."""
        found = {}
        for _, _, body, status in self.requests:
            for labels, time_ms, value in decoded(body) if status < 300 else ():
                if labels["__name__"] == metric:
                    found.setdefault(labels.get("run", labels["node"]), []).append((time_ms / 1000, value))
        return found


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if len(body) < int(self.headers["Content-Length"]):
            return  # its sender was killed
        status, headers = answer if isinstance(answer := (self.server.answers or [204]).pop(0), tuple) else (answer, {})
        self.server.requests.append((self.path, self.headers, body, status))
        text = b"" if status == 204 else b"no\x1b[2J thanks\n" + b"." * 5000
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(text)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text)
        self.close_connection = self.server.hang_up

    def log_message(self, *_):
        pass


def decoded(body):
    for series in _fields(bytes(cramjam.snappy.decompress_raw(body))):
        *labels, sample = _fields(series)
        pairs = [tuple(text.decode() for text in _fields(label)) for label in labels]
        assert pairs == sorted(dict(pairs).items()) and all(map(all, pairs)), "labels are sorted, unique and not empty"
        value, time_ms = _fields(sample)
        yield dict(pairs), time_ms, STALE if value.hex() == "020000000000f07f" else struct.unpack("<d", value)[0]


def _fields(data):
    at = 0
    while at < len(data):
        kind, at, number = data[at] & 7, at + 1, 8
        if kind != 1:
            end = next(index for index in range(at, len(data)) if data[index] < 0x80) + 1
            at, number = end, sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data[at:end]))
        yield data[at : at + number] if kind else number
        at += number if kind else 0
