"""One run at a time on an output. A dead run blocks nothing."""

import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from dgmm.errors import InputError
from dgmm.io.locations import Location

_HEARTBEAT_SECONDS = 2.0
_MISSED_BEATS = 4


class InUse(InputError):
    def __init__(self, location: Location) -> None:
        super().__init__(f"{location} is in use by another dgmm run. Wait for it, or stop it.")


@contextmanager
def exclusive(location: Location) -> Iterator[None]:
    """The lock lies beside the output, where Zarr readers do not trip over it."""
    if not location.local:
        with _lease(location):
            yield
        return
    target = Path(os.path.realpath(location.path))
    path = target.with_name(f".{target.name}.lock")
    lock = FileLock(path, timeout=0, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise InUse(location) from None
    except (PermissionError, NotADirectoryError, FileExistsError, FileNotFoundError) as error:
        raise InputError(
            f"{location} cannot be written: {error.strerror}. Choose another path."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        lock.release()


@contextmanager
def _lease(location: Location) -> Iterator[None]:
    """Object stores have no locks, so the holder keeps rewriting an object, and others watch it."""
    lease = location.parent / f".{location.name}.lock"

    def current() -> bytes | None:
        with suppress(FileNotFoundError):
            return lease.read()
        return None

    def beat() -> bytes:
        lease.write(token := secrets.token_hex(8).encode())
        return token

    def keep() -> None:
        while not stop.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):
                beat()

    seen = current()
    for _ in range(_MISSED_BEATS if seen else 0):
        time.sleep(_HEARTBEAT_SECONDS)
        if current() not in (seen, None):
            raise InUse(location)
    token = beat()
    time.sleep(0.2)  # Of two runs that start together, the later write wins.
    if current() != token:
        raise InUse(location)
    stop = threading.Event()
    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        stop.set()
        keeper.join()
        lease.remove()
