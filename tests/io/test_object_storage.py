"""Against a real S3 server on loopback."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import s3fs
import zarr

import dgmm
from dgmm.io.locations import Location, redact
from dgmm.io.lock import InUse, exclusive
from tests.helpers import assert_same_output, run, save_slide, snapshot, wait_for

KEY, SECRET = "dummy-key", "dummy-secret-value"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("seaweedfs is not installed")
    folder = tmp_path_factory.mktemp("s3")
    identity = {
        "name": "test",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{kind}"
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    ]
    with ExitStack() as stack:
        ports = {
            name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for name in names
        }
    command = [
        "weed",
        "server",
        "-s3",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        f"-dir={folder}",
        f"-s3.config={folder}/s3.json",
    ]
    command += [
        "-master.volumeSizeLimitMB=64",
        "-volume.max=50",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
    ]
    server = subprocess.Popen(
        [*command, *(f"-{name}={port}" for name, port in ports.items())],
        stderr=subprocess.DEVNULL,
        cwd=folder,
    )
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    store = s3fs.S3FileSystem(
        key=KEY, secret=SECRET, endpoint_url=endpoint, use_listings_cache=False
    )

    def ready():
        assert server.poll() is None
        with suppress(Exception):
            store.makedirs("bucket", exist_ok=True)
            store.pipe_file("bucket/ready", b"yes")
            return True

    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "ACCESS_KEY_ID": KEY,
            "SECRET_ACCESS_KEY": SECRET,
            "ENDPOINT_URL": endpoint,
        }.items():
            patch.setenv(f"AWS_{name}", value)
        try:
            wait_for(ready)
            yield store
        finally:
            server.kill()
            server.wait()


@pytest.mark.parametrize(
    ("name", "running"), [("tiles.tif", ["--workers", 1]), ("raw.tif", []), ("a.zarr", [])]
)
def test_from_s3_to_s3(s3, name, running):
    image, _ = save_slide("tiles.tif", (300, 600), compression="zlib")
    save_slide("raw.tif", (300, 600), tile=None)
    zarr.create_array("a.zarr", data=image, chunks=(64, 64, 3))
    s3.put(name, f"bucket/{name}", recursive=True)
    command = [
        "segment",
        f"s3://bucket/{name}",
        "-k",
        3,
        "--block-size",
        256,
        "-o",
        f"s3://bucket/out-{name}",
        *running,
    ]
    done = run(*command)
    assert "already finished" in run(*command).stderr
    dgmm.segment(name, "local", k=3, block_size=256)
    s3.get(f"bucket/out-{name}", "fetched", recursive=True)
    assert_same_output("fetched", "local")
    assert not any(
        SECRET.encode() in content
        for content in [*snapshot("fetched").values(), done.stderr.encode()]
    )
    assert not [path for path in s3.ls("bucket") if path.endswith(".lock")]


def test_wrong_credentials_are_named_but_not_shown(s3):
    environment = os.environ | {"AWS_SECRET_ACCESS_KEY": "another-secret"}
    message = run("info", "s3://bucket/ready", status=2, env=environment).stderr
    assert "credentials" in message
    assert "another-secret" not in message


def test_a_lease_excludes_the_living_but_not_the_dead(s3):
    place = Location.of("s3://bucket/leased")
    s3.pipe_file("bucket/.leased.lock", b"left by a dead run")
    with exclusive(place), pytest.raises(InUse), exclusive(place):
        pass


def test_secrets_in_urls_are_not_repeated():
    assert "secret" not in run("info", "s3://key:secret@bucket/a.tif", status=2).stderr
    assert (
        redact("at https://me:secret@host/a.tif?Signature=secret now")
        == "at https://host/a.tif now"
    )
    assert not Path("s3:").exists()
