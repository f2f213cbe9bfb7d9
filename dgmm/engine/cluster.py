"""Starting or joining a `distributed` cluster, and checking that it can do the job."""

from __future__ import annotations

import logging
import os
import pkgutil
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dask
import distributed
from distributed import Status
from distributed.utils import silence_logging_cmgr

from dgmm.engine.resources import PROCESS_BYTES, THREAD_BYTES, Resources
from dgmm.errors import InputError, RunError, needs_extra
from dgmm.io.locations import Location, redact
from dgmm.version import __version__

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 20
_QUEUES = {"slurm": "SLURMCluster", "pbs": "PBSCluster", "sge": "SGECluster", "lsf": "LSFCluster"}


def _silence() -> Any:
    """A cluster's own `silence_logs` ends too soon: closing connections log tracebacks."""
    return silence_logging_cmgr(logging.CRITICAL)


@contextmanager
def start_local(resources: Resources, dashboard: str | None) -> Iterator[Any]:
    settings = {
        # The plan bounds memory, and a worker that paused near its limit would never resume.
        "distributed.worker.memory.pause": False,
        "distributed.worker.memory.spill": False,
        "distributed.worker.memory.terminate": 1.0,
        "distributed.nanny.pre-spawn-environ.ZARR_THREADING__MAX_WORKERS": resources.threads,
        # Returning each freed block to the system costs a page fault on every 4 KiB of the next.
        "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    }
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(settings))
        stack.enter_context(_silence())
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="dgmm-", ignore_cleanup_errors=True)
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Port .* is already in use")  # Another is taken.
            cluster = distributed.LocalCluster(
                n_workers=resources.workers,
                threads_per_worker=resources.threads,
                memory_limit=resources.memory,
                host=_LOOPBACK,
                scheduler_port=0,
                # Left unsaid, this would listen on every interface, whatever the host.
                dashboard_address=dashboard or f"{_LOOPBACK}:0",
                scheduler_kwargs={"dashboard": bool(dashboard)},
                local_directory=scratch,
                silence_logs=logging.CRITICAL,
            )
        stack.enter_context(cluster)
        yield stack.enter_context(distributed.Client(cluster, set_as_default=False))


@contextmanager
def join(scheduler: str) -> Iterator[Any]:
    """TLS comes from Dask's own settings."""
    is_file = "://" not in scheduler and not scheduler.rpartition(":")[2].isdecimal()
    if is_file and not Path(scheduler).is_file():
        raise InputError(
            f"The scheduler file {scheduler} does not exist. Start the scheduler first."
        )
    where: dict[str, Any] = {"scheduler_file" if is_file else "address": scheduler}
    try:
        client = distributed.Client(**where, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot join the scheduler at {redact(scheduler)}: {error}") from None
    with client:
        yield client


@contextmanager
def start_queued(settings: dict[str, Any], dashboard: str | None) -> Iterator[Any]:
    """Workers as batch jobs. Keys other than `type` and `jobs` go to dask-jobqueue."""
    with needs_extra("cluster", "A [cluster] table"):
        import dask_jobqueue
    settings = {"silence_logs": False} | settings
    kind, jobs = str(settings.pop("type", "")).lower(), settings.pop("jobs", 1)
    if kind not in _QUEUES:
        raise InputError(f"The [cluster] table needs a type, one of {', '.join(_QUEUES)}.")
    scheduler = {"dashboard_address": dashboard or f"{_LOOPBACK}:0"} | settings.pop(
        "scheduler_options", {}
    )
    try:
        cluster = getattr(dask_jobqueue, _QUEUES[kind])(scheduler_options=scheduler, **settings)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The [cluster] table was refused: {str(error).splitlines()[0]}") from None
    with _silence(), cluster, distributed.Client(cluster, set_as_default=False) as client:
        try:
            # As `scale` does, but here, so that a refused job is not waited for for ever.
            for _ in range(int(jobs)):
                cluster.worker_spec.update(cluster.new_worker_spec())
            cluster.sync(cluster._correct_state)
        except (OSError, RuntimeError, ValueError) as error:
            for job in cluster.workers.values():  # or closing the cluster fails an assertion
                job.status = Status.failed if job.status == Status.created else job.status
            raise RunError(f"The {kind} jobs could not be submitted: {error}") from None
        cluster.adapt(minimum_jobs=int(jobs), maximum_jobs=int(jobs))  # replaces jobs that end
        with silence_logging_cmgr(logging.ERROR):  # such as a replacement that the queue refuses
            yield client


def wait_in_queue(client: Any, say: Callable[[str], None]) -> None:
    """Until a worker joins. dask-jobqueue never learns of a job that ends before it does."""
    if type(client.cluster).__name__ != _QUEUES["slurm"] or not shutil.which("squeue"):
        return say("If the jobs leave the queue and no worker joins, read their logs.")
    ours = {job.job_id for job in list(client.cluster.workers.values())}
    command = ["squeue", "--noheader", "--all", "--format=%A", f"--user={os.getuid()}"]
    seen, pause = False, 1
    while True:
        answer = subprocess.run(command, capture_output=True, text=True)
        queued = bool(ours & set(answer.stdout.split()))
        with suppress(TimeoutError):
            return client.wait_for_workers(1, timeout=pause)
        if seen and not queued and answer.returncode == 0:
            raise RunError(
                f"The SLURM jobs ({', '.join(sorted(ours))}) ended before a worker joined. "
                "Read their logs, and check that the nodes have dgmm and can reach this machine."
            )
        seen, pause = seen or queued, min(2 * pause, 60)


def resources_of(client: Any, may_keep_blocks: bool) -> Resources:
    """Those of the worker with the least memory for each thread."""
    workers = client.scheduler_info(n_workers=-1)["workers"].values()

    def memory(worker: dict[str, Any]) -> int:
        return worker["memory_limit"] or PROCESS_BYTES + worker["nthreads"] * THREAD_BYTES

    least = min(workers, key=lambda worker: (memory(worker) - PROCESS_BYTES) / worker["nthreads"])
    return Resources(len(workers), least["nthreads"], memory(least), may_keep_blocks)


def check_versions(client: Any) -> None:
    """With a function of the standard library, which runs even where dgmm is missing."""
    found = client.run(pkgutil.resolve_name, "dgmm:__version__", on_error="return")
    found = {f"The worker at {address}": version for address, version in found.items()}
    try:
        found["The scheduler"] = client.run_on_scheduler(pkgutil.resolve_name, "dgmm:__version__")
    except (ImportError, AttributeError) as error:
        found["The scheduler"] = error
    for who, version in found.items():
        if version != __version__:
            has = f"has dgmm {version}" if isinstance(version, str) else "cannot import dgmm"
            raise InputError(
                f"{who} {has}. Install dgmm {__version__} on the scheduler and every worker."
            )


def check_visible(client: Any, places: list[Location]) -> None:
    for place in places:
        sees = (
            client.run(os.path.exists, place.path)
            if place.local
            else client.run(place.exists, on_error="return")
        )
        for address, seen in sees.items():
            if seen is not True:
                raise InputError(
                    f"The worker at {address} cannot see {place}. "
                    "Use storage that all workers share, with the same path and credentials."
                )


@contextmanager
def reporting(client: Any, path: Path) -> Iterator[None]:
    with client.as_current(), distributed.performance_report(str(path)):
        yield
