"""`dmesh dev` as a real process, with its webserver and daemon on loopback."""

import json
import subprocess
import sysconfig
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from tests.support.inboxes import free_port

DMESH = Path(sysconfig.get_path("scripts"), "dmesh")


def eventually(found, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := found()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(1)
    return result


@contextmanager
def dev(folder):
    """Yields the UI's address."""
    port = free_port()
    command = [DMESH, "dev", "--port", str(port)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any("The UI is at" in line for line in process.stdout)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
            assert process.wait(90) == 0


def graphql(url, query):
    body = json.dumps({"query": query}).encode()
    request = urllib.request.Request(f"{url}/graphql", body, {"Content-Type": "application/json"})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=120) as response:
        return json.load(response)["data"]
