"""A real PostgreSQL and a real S3-compatible store, on loopback. `.ci/services` installs them."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

INSTALLED = Path(os.environ.get("SERVICES_PREFIX", Path(__file__).parents[2] / "build/services"))
PASSWORD = "not-a-real-password"


def program(name):
    folders = [INSTALLED / "bin", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)]
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    assert found, f"{name} is not installed: run .ci/services"
    return found


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def wait_until(ready, log, seconds):
    """Calls `ready` until it raises nothing."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return ready()
        except Exception as error:
            if time.monotonic() > deadline:
                raise RuntimeError(f"A server did not start:\n{log()}") from error
            time.sleep(0.5)


@contextmanager
def running(command, log, ready, stop_signal, **options):
    """Starts a server, waits until `ready()` raises nothing, and stops it afterwards."""
    # A background job inherits SIGINT as ignored, and Dagster then ignores SIGTERM too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with log.open("wb") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output, cwd=log.parent, **options)
    try:
        wait_until(ready, log.read_text, 120)
        yield server
    finally:
        server.send_signal(stop_signal)
        try:
            server.wait(120)
        finally:
            server.kill()


@dataclass
class Postgres:
    port: int
    database: str = "postgres"

    @property
    def uri(self):
        return f"postgresql://dmesh:{PASSWORD}@127.0.0.1:{self.port}/{self.database}"

    def run(self, sql):
        """Runs any statements, and returns what psql prints."""
        command = [program("psql"), "-XqAt", "-v", "ON_ERROR_STOP=1", self.uri]
        ran = subprocess.run(command, input=sql, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout.strip()

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self.run(f"CREATE DATABASE {name}")
        return Postgres(self.port, name)


@contextmanager
def postgres_server():
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory(prefix="postgres-") as name:
        folder = Path(name)
        (folder / "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, **user)
        setup = "-D data -U dmesh -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [program("initdb"), *setup.split()], cwd=folder, check=True, capture_output=True, **user
        )
        server = Postgres(*free_ports(1))
        options = f"-D data -h 127.0.0.1 -p {server.port} -F -c unix_socket_directories="
        command = [program("postgres"), *options.split()]
        with running(
            command, folder / "log", lambda: server.run("SELECT 1"), signal.SIGINT, **user
        ):
            yield server


@dataclass
class S3:
    endpoint: str
    ports: dict
    bucket: str = "start"
    region = "us-east-1"
    access_key_id = "dmesh"
    secret_access_key = PASSWORD

    @property
    def settings(self):
        """A source's `s3` key."""
        names = ("endpoint", "region", "access_key_id", "secret_access_key")
        return {name: getattr(self, name) for name in names}

    @property
    def properties(self):
        """The same, as pyiceberg spells it."""
        return {f"s3.{name.replace('_', '-')}": value for name, value in self.settings.items()}

    @property
    def files(self):
        from pyarrow import fs

        return fs.S3FileSystem(
            endpoint_override=self.endpoint,
            region=self.region,
            access_key=self.access_key_id,
            secret_key=self.secret_access_key,
            allow_bucket_creation=True,
        )

    def put(self, key, content):
        with self.files.open_output_stream(f"{self.bucket}/{key}", compression=None) as stream:
            stream.write(content if isinstance(content, bytes) else content.encode())
        return f"s3://{self.bucket}/{key}"

    def new_bucket(self):
        bucket = S3(self.endpoint, self.ports, f"test-{uuid.uuid4().hex}")
        self.files.create_dir(bucket.bucket)
        return bucket


@contextmanager
def s3_server():
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory(prefix="s3-") as name:
        folder = Path(name)
        key = {"accessKey": S3.access_key_id, "secretKey": S3.secret_access_key}
        identity = {"name": "dmesh", "credentials": [key], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [
            f"{part}.port{kind}"
            for part in ("s3", "master", "volume", "filer")
            for kind in ("", ".grpc")
        ]
        names.append("s3.port.iceberg")
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        options = (
            "server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false "
            "-master.volumeSizeLimitMB=64 -volume.max=1000 -volume.minFreeSpace=0 "
            "-s3 -s3.config=s3.json"
        )
        command = [
            program("weed"),
            *options.split(),
            *(f"-{n}={port}" for n, port in ports.items()),
        ]
        server = S3(f"http://127.0.0.1:{ports['s3.port']}", ports)
        with running(
            command, folder / "log", lambda: server.new_bucket().put("a", "b"), signal.SIGKILL
        ):
            yield server
        for port in ports.values():  # a clean stop takes half a minute, and leaves these too
            for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                left.unlink()
