"""An HTTP server on loopback that stands in for a webhook or a chat service."""

import http.server
import json
import threading


class HttpReceiver(http.server.ThreadingHTTPServer):
    """A context manager. It answers with `status`, and only while `awake` is set. `posts` has those that it took."""

    def __init__(self, status=200):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.status, self.posts, self.tries, self.awake = status, [], 0, threading.Event()
        self.address = f"127.0.0.1:{self.server_port}"
        self.awake.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.awake.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A sender that was ended has left its connection behind."""

    def jobs(self):
        return [notice["job"] for post in self.posts for notice in post["notices"]]


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.status
        self.server.tries += 1
        self.server.awake.wait()
        if status == 200:
            self.server.posts.append(body)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass
