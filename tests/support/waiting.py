import time


def wait_for(condition, what, timeout_s=90):
    """The condition's first true value. The time-out only ends a test that has failed; it measures nothing."""
    began = time.monotonic()
    while not (value := condition()):
        if (waited_s := time.monotonic() - began) > timeout_s:
            raise AssertionError(f"gave up waiting for {what() if callable(what) else what}")
        time.sleep(min(0.02 + waited_s / 5, 0.6))  # asking a real pool takes a process, and CPU from what is awaited
    return value
