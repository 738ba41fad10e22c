"""The Dagster instance that `run` and `dev` share, so that each sees the other's runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
from filelock import FileLock

_SETTINGS = """\
# Written once by dmesh; edit it freely.
telemetry:
  enabled: false
concurrency:
  runs:
    max_concurrent_runs: 4
retention:
  sensor:
    purge_after_days: 7
"""
# Capturing a step's output would start four more processes for each step.
_NO_CAPTURE = {
    "compute_logs": {
        "module": "dagster.core.storage.noop_compute_log_manager",
        "class": "NoOpComputeLogManager",
    }
}


def instance_folder(home: Path) -> Path:
    """$DAGSTER_HOME if it is set, or else a folder in the mesh's home."""
    if chosen := os.environ.get("DAGSTER_HOME"):
        return Path(chosen).expanduser().resolve()
    folder = home / "dagster"
    folder.mkdir(parents=True, exist_ok=True)
    settings = folder / "dagster.yaml"
    if not settings.exists():
        draft = settings.with_suffix(f".{os.getpid()}")
        draft.write_text(_SETTINGS)
        draft.replace(settings)
    return folder


@contextmanager
def open_instance(home: Path) -> Iterator[dg.DagsterInstance]:
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    folder = instance_folder(home)
    # Two first runs would otherwise race to create the same SQLite tables.
    with FileLock(home / "dagster.lock"):
        instance = dg.DagsterInstance.local_temp(str(folder), overrides=_NO_CAPTURE)
    with instance:
        yield instance


def daemon_faults(home: Path) -> list[str]:
    """Why schedules or sensors would not run now, each with its fix."""
    with open_instance(home) as instance:
        silent = [name for name, each in instance.get_daemon_statuses().items() if not each.healthy]
        stopped = [
            state.instigator_name
            for state in instance.all_instigator_state()
            if state.instigator_name.startswith("dmesh_") and not state.is_running
        ]
    faults = [
        f"The sensor {name} is off. Start it on Dagster's Automation page." for name in stopped
    ]
    if silent:
        faults.append("Dagster's daemon is not running. Start `dmesh dev`, or dagster-daemon.")
    return faults
