"""Adds up a cgroup's I/O, which the kernel counts at each layer: on a logical volume, and again on the disk beneath it."""

import os
from collections.abc import Sequence

_LAYERS = ("dm", "md", "loop", "bcache")  # a folder in sysfs that marks a device as standing on another


class Disks:
    def __init__(self, sysfs: str) -> None:
        self._sysfs = sysfs
        self._layers: dict[bytes, bool] = {}

    def total_kib(self, devices: Sequence[tuple[bytes, bytes, bytes]]) -> tuple[int, int]:
        """Read and written, from each device's `major:minor` and its bytes read and written.

        It is what reached the disks. Some layers pass I/O down in the kernel's name, so it is at least what any layer saw.
        """
        read = written = layer_read = layer_written = 0
        for device, device_read, device_written in devices:
            if self._is_layer(device):
                layer_read, layer_written = max(layer_read, int(device_read)), max(layer_written, int(device_written))
            else:
                read, written = read + int(device_read), written + int(device_written)
        return max(read, layer_read) >> 10, max(written, layer_written) >> 10

    def _is_layer(self, device: bytes) -> bool:
        if device not in self._layers:
            try:
                names = os.listdir(f"{self._sysfs}/dev/block/{device.decode()}")
            except OSError:
                return False
            self._layers[device] = any(name in names for name in _LAYERS)
        return self._layers[device]
