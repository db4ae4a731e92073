"""A process that starts others."""

import os
import signal
from contextlib import suppress

from harness.process import Process


class Group(Process):
    """Killing it kills its descendants too."""

    def __init__(self, name, command, folder, env):
        super().__init__(name, ["setsid", *command], folder, env)

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        super().kill()
