"""Runs the Dagster UI and daemon on one code server, and reloads it when the mesh is edited."""

import json
import os
import signal
import socket
import subprocess
import sysconfig
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dmesh_dagster.defs.instance import instance_folder, open_instance
from dmesh_dagster.errors import DmeshError, location

_LOOPBACK = "127.0.0.1"
_START_SECONDS = 300
_STOP_SECONDS = 20
_MESH_FILES = {".yaml", ".yml", ".sql", ".py"}
_RELOAD = """mutation { reloadRepositoryLocation(repositoryLocationName: "dmesh") {
  ... on WorkspaceLocationEntry { locationOrLoadError { __typename } }
} }"""

Processes = dict[str, subprocess.Popen[bytes]]


def serve(root: Path, home: Path, *, host: str, port: int, say: Callable[[str], None]) -> None:
    """Serves until it is interrupted."""
    _free_port(host, port)
    home.mkdir(parents=True, exist_ok=True)
    with open_instance(home):  # creates its tables before three processes race to
        pass
    log = home / "dev.log"
    url = f"http://{_LOOPBACK if host == '0.0.0.0' else host}:{port}"
    # Set here, as a shell that starts us in the background leaves SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    say(f"Starting Dagster. Its log is {location(log)}.")
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        running: Processes = {}

        def start(name: str, *arguments: str) -> None:
            running[name] = stack.enter_context(_process(arguments, root, home, log))

        code_port = _free_port(_LOOPBACK, 0)
        start(
            "code server",
            *("dagster", "code-server", "start", "--host", _LOOPBACK, "--port", str(code_port)),
            *("--module-name", "dmesh_dagster.definitions", "--location-name", "dmesh"),
        )
        _wait_for(_LOOPBACK, code_port, running, log)
        workspace = instance_folder(home) / "dmesh-workspace.yaml"
        server = {"host": _LOOPBACK, "port": code_port, "location_name": "dmesh"}
        workspace.write_text(json.dumps({"load_from": [{"grpc_server": server}]}))
        start("UI", "dagster-webserver", "-w", str(workspace), "-h", host, "-p", str(port))
        start("daemon", "dagster-daemon", "run", "-w", str(workspace))
        _wait_for(host, port, running, log)
        say(f"The UI is at {url}. Schedules and alerts run until you press Ctrl-C.")
        for _ in _edits(root, running, log):
            say(reload_location(url))


def _free_port(host: str, port: int) -> int:
    try:
        with socket.create_server((host, port)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise DmeshError(
            f"Cannot listen on {host}:{port}: {error}.", fix="Choose another with --port."
        ) from None


@contextmanager
def _process(
    arguments: tuple[str, ...], root: Path, home: Path, log: Path
) -> Iterator[subprocess.Popen[bytes]]:
    environment = os.environ | {
        "DAGSTER_HOME": str(instance_folder(home)),
        "DMESH_CONTRACTS": str(root),
        "DMESH_HOME": str(home),
    }
    with log.open("ab") as output:
        process = subprocess.Popen(
            [Path(sysconfig.get_path("scripts"), arguments[0]), *arguments[1:]],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            process.wait(_STOP_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # and whatever it started
        process.wait()


def _pause(running: Processes, log: Path) -> None:
    time.sleep(1)
    for name, process in running.items():
        if process.poll() is not None:
            raise DmeshError(
                f"Dagster's {name} stopped with exit code {process.returncode}.",
                fix=f"The cause is at the end of {location(log)}.",
            )


def _wait_for(host: str, port: int, running: Processes, log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        _pause(running, log)
        with suppress(OSError), socket.create_connection((host, port), timeout=1):
            return
    raise DmeshError(
        f"Dagster did not start within {_START_SECONDS} s.", fix=f"See {location(log)}."
    )


def _edits(root: Path, running: Processes, log: Path) -> Iterator[None]:
    """Yields each time that the mesh's files have changed and then settled."""
    loaded = previous = _stamps(root)
    while True:
        _pause(running, log)
        current = _stamps(root)
        if current == previous and current != loaded:
            loaded = current
            yield
        previous = current


def _stamps(root: Path) -> dict[Path, int]:
    stamps = {}
    for path in root.rglob("*"):
        if path.suffix in _MESH_FILES:
            with suppress(FileNotFoundError):  # an editor is replacing it
                stamps[path] = path.stat().st_mtime_ns
    return stamps


def reload_location(url: str) -> str:
    """Says how it went."""
    request = urllib.request.Request(
        f"{url}/graphql",
        data=json.dumps({"query": _RELOAD}).encode(),
        headers={"Content-Type": "application/json"},
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(request, timeout=_START_SECONDS) as response:
            reloaded = json.load(response)["data"]["reloadRepositoryLocation"]
    except OSError as error:
        return f"The mesh changed, but the UI did not reload it: {error}."
    if (reloaded.get("locationOrLoadError") or {}).get("__typename") != "RepositoryLocation":
        return "The mesh changed and no longer loads, so nothing runs. `dmesh lint` says why."
    return "The mesh changed, and the UI reloaded it."
