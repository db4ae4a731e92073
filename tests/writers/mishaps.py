"""What happens to the service and the loader while the writers work."""

import random
import signal
import threading
from collections.abc import Callable

from loader import STREAM, Loader
from scene import SETTLE_SECONDS, Journal, Setup
from service import Service


class Mishaps:
    def __init__(
        self,
        service: Service,
        loader: Loader,
        setup: Setup,
        journal: Journal,
        rng: random.Random,
        over: threading.Event,
    ) -> None:
        self._service = service
        self._loader = loader
        self._setup = setup
        self._journal = journal
        self._rng = rng
        self._over = over

    def happen(self, count: int) -> None:
        """One after the other, and each leaves both programs running."""
        kinds: list[Callable[[], None]] = [
            self._kill_service,
            self._kill_loader,
            self._stop_service,
            self._stop_loader,
            self._service.reload,
            self._restore,
            self._replay,
        ]
        if self._setup.cleans_up:
            kinds.append(self._clean_up)
        for _ in range(count):
            self._over.wait(self._rng.uniform(0, 2 * SETTLE_SECONDS))
            if self._rng.random() < 0.5:
                self._service.back_up()
                self._journal.note(f"** made {self._service.backups[-1].name}")
            mishap = self._rng.choice(kinds)
            name = mishap.__name__.strip("_").replace("_", " ")
            self._journal.note(f"** {name}")
            mishap()
            self._journal.note(f"** {name} is over")

    def _kill_service(self) -> None:
        self._service.kill()
        self._stay_away()
        self._service.start()

    def _kill_loader(self) -> None:
        self._loader.kill()
        self._stay_away()
        self._loader.start()

    def _stop_service(self) -> None:
        self._service.send(signal.SIGSTOP)
        self._stay_away()
        self._service.send(signal.SIGCONT)

    def _stop_loader(self) -> None:
        self._loader.send(signal.SIGSTOP)
        self._stay_away()
        self._loader.send(signal.SIGCONT)

    def _restore(self) -> None:
        backup = self._rng.choice(self._service.backups)
        self._journal.note(f"** from {backup.name}")
        self._service.kill()
        self._service.restore(backup)
        self._stay_away()
        self._service.start()

    def _replay(self) -> None:
        self._service.run("stream", "replay", STREAM)

    def _clean_up(self) -> None:
        self._service.client.stream(STREAM).cleanup()

    def _stay_away(self) -> None:
        self._over.wait(self._rng.uniform(0, 3 * SETTLE_SECONDS))
