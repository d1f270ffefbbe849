"""Lets a test come between htmedic and a schedd."""

CHANGING_CALLS = ("edit", "act", "submit_held")


class Intercepted:
    """A queue that calls `hook(method, make_the_call)` in place of each call that changes it."""

    def __init__(self, queue, hook):
        self._queue, self._hook = queue, hook

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._queue, name)
        if name not in CHANGING_CALLS:
            return found
        return lambda *arguments: self._hook(name, lambda: found(*arguments))
