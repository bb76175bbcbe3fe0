"""For scripts that run backward on a device, whose work autograd does on a thread of its own."""

import atexit
import time


def wait_for_autograd_at_exit():
    """Even plain torch aborts if that thread frees a Python object while Python shuts down."""
    atexit.register(time.sleep, 0.5)
