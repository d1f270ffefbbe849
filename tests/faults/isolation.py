"""Mounts and networks that belong to one thread and its children, and go when they do."""

import ctypes
import fcntl
import functools
import os
import random
import select
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from tests.faults.fleet import SEED
from tests.support.needs import need_programs, need_root

_CLONE_NEWNS, _CLONE_NEWNET = 0x20000, 0x40000000
_TUNSETIFF, _BARE_TUN = 0x400454CA, 0x1001
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def call(*words):
    subprocess.run(list(map(str, words)), check=True)


def isolated(test):
    """Runs the test's body in a thread with a mount namespace of its own."""

    def body(*arguments, **options):
        _check(_libc.unshare(_CLONE_NEWNS))
        call("mount", "--make-rprivate", "/")
        test(*arguments, **options)

    @functools.wraps(test)
    def in_a_thread(*arguments, **options):
        need_root("to make namespaces")
        need_programs("ip", "mount")
        with ThreadPoolExecutor(1) as thread:
            thread.submit(body, *arguments, **options).result()

    return in_a_thread


class SmallDisk:
    """For an isolated test."""

    def __init__(self, folder, size_mb):
        assert os.readlink("/proc/thread-self/ns/mnt") != os.readlink("/proc/self/ns/mnt")
        self.folder = folder
        folder.mkdir()
        call("mount", "-t", "tmpfs", "-o", f"size={size_mb}m", "tmpfs", folder)

    @contextmanager
    def full(self):
        """Whatever is freed meanwhile is taken too."""
        done = threading.Event()

        def fill(filler):
            while not done.wait(0.01):
                with suppress(OSError):
                    while filler.write(bytes(4096)):
                        pass

        with open(self.folder / "filler", "wb", buffering=0) as filler:
            (thread := threading.Thread(target=fill, args=(filler,))).start()
            try:
                yield
            finally:
                done.set()
                thread.join()
                os.unlink(filler.name)


class Network:
    """Two network namespaces, for an isolated test, which is left in the controller's.

    The wire between them is a thread, as not every kernel has netem. It drops the share `loss` of the packets, and all
    those of the connections in `dead`.
    """

    def __init__(self, controller_address, node_address):
        self.loss, self.dead, self.connections, self.dropped = 0.0, set(), set(), 0
        (self._node, node_end), (self._controller, controller_end) = map(self._host, (node_address, controller_address))
        self._other_end = {node_end: controller_end, controller_end: node_end}
        self._open = True
        self._thread = threading.Thread(target=self._carry)
        self._thread.start()

    @staticmethod
    def _host(address):
        _check(_libc.unshare(_CLONE_NEWNET))
        end = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(end, _TUNSETIFF, struct.pack("16sH22x", b"wire", _BARE_TUN))
        call("ip", "address", "add", f"{address}/24", "dev", "wire")
        for device in ("lo", "wire"):
            call("ip", "link", "set", device, "up")
        return os.open("/proc/thread-self/ns/net", os.O_RDONLY), end

    @contextmanager
    def on_the_node(self):
        _check(_libc.setns(self._node, _CLONE_NEWNET))
        try:
            yield
        finally:
            _check(_libc.setns(self._controller, _CLONE_NEWNET))

    def _carry(self):
        chance = random.Random(SEED)
        while self._open:
            for end in select.select(list(self._other_end), [], [], 0.1)[0]:
                packet = os.read(end, 65536)
                ports = frozenset((packet[20:22], packet[22:24]))
                self.connections.add(ports)
                if ports in self.dead or chance.random() < self.loss:
                    self.dropped += 1
                else:
                    os.write(self._other_end[end], packet)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._open = False
        self._thread.join()
        for descriptor in (*self._other_end, self._node, self._controller):
            os.close(descriptor)
