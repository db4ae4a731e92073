"""A server in front of another, for a test to watch and disturb the calls."""

from harness.loopback import Call, Loopback, Reply, forward


class Proxy(Loopback):
    """`before` sees each call first, and may answer it instead."""

    def __init__(self, target: str, before=lambda call: None):
        self.target = target.removeprefix("http://")
        self.before = before
        self.calls: list[Call] = []
        super().__init__()

    def answer(self, call: Call) -> Reply:
        self.calls.append(call)
        return self.before(call) or forward(call, self.target)
