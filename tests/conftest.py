import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import save_slide, wait_for

# Nothing in the tests may ask a cloud's metadata address for credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def data():
    """The folder of public images."""
    if not os.environ.get("DGMM_TEST_DATA"):
        pytest.skip("DGMM_TEST_DATA is not set")
    return Path(os.environ["DGMM_TEST_DATA"])


@pytest.fixture
def slide_file():
    save_slide("slide.tif")
    return "slide.tif"


@pytest.fixture(scope="session")
def _cluster(tmp_path_factory):
    from distributed import LocalCluster

    previous = os.getcwd()
    os.chdir(tmp_path_factory.mktemp("workers"))  # not where the tests' relative paths point
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        memory_limit="2GiB",
    )
    os.chdir(previous)
    with cluster:
        yield cluster


@pytest.fixture
def scheduler(_cluster):
    """The address of two worker processes."""
    return _cluster.scheduler_address


@pytest.fixture
def dask_command(tmp_path):
    """Starts `dask scheduler` or `dask worker`, joined by scheduler.json."""
    processes = []

    def launch(kind, *arguments, **options):
        file = tmp_path / "scheduler.json"
        own = (
            ["--port", "0"]
            if kind == "scheduler"
            else ["--nthreads", "1", "--no-nanny", "--no-dashboard"]
        )
        command = [
            sys.executable,
            "-m",
            "dask",
            kind,
            "--host",
            "127.0.0.1",
            "--scheduler-file",
            file,
        ]
        command += ["--dashboard-address", "127.0.0.1:0", *own, *arguments]
        processes.append(subprocess.Popen(command, stderr=subprocess.DEVNULL, **options))
        wait_for(lambda: file.exists() and file.stat().st_size)
        return file

    yield launch
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def page():
    """A tab in headless Chromium."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        quiet = [
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)
        yield browser.new_page()
        browser.close()
