"""The folder that holds a mesh's data, and which knows where it was made."""

import json
from pathlib import Path

from dmesh_dagster.errors import DmeshError, location
from dmesh_dagster.storage.disk import write_whole

_MARKER = "home.json"


def claim(home: Path, *, scratch: bool) -> None:
    home.mkdir(parents=True, exist_ok=True)
    (home / ".gitignore").write_text("*\n")
    write_whole(home / _MARKER, json.dumps({"path": str(home), "scratch": scratch}))


def _marker(home: Path) -> dict[str, object]:
    try:
        return dict(json.loads((home / _MARKER).read_text(encoding="utf-8")))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError):
        return {"path": "an unknown place"}


def is_scratch(home: Path) -> bool:
    return bool(_marker(home).get("scratch"))


def enter(home: Path) -> None:
    """Iceberg's paths are absolute, so a moved or copied home would write to the original."""
    made_at = _marker(home).get("path")
    if made_at is None:
        claim(home, scratch=False)
    elif made_at != str(home):
        raise DmeshError(
            f"{location(home)} was moved or copied from {made_at}, where its tables still point.",
            fix="Run `dmesh repair`, which changes nothing in the original.",
        )


def copied_from(home: Path) -> Path | None:
    """The home that this one was copied from, if that is still there."""
    original = Path(str(_marker(home).get("path", home)))
    return original if original != home and (original / _MARKER).exists() else None
