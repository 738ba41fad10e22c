"""Records this release's surface, and a mesh as it stores it: `python -m tests.releases.record`.

Run it when the version in pyproject.toml is released. Never edit an earlier release's folder.
"""

import gc
import json
import shutil
import tarfile
import tempfile
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path

from tests.releases import story, surface


def main():
    release = Path(__file__).with_name(version("dmesh-dagster"))
    release.mkdir()
    folder = Path(tempfile.gettempdir(), f"dmesh-{release.name}")
    folder.mkdir()
    with chdir(folder):
        printed = story.live(folder)
        (folder / "stored.json").write_text(json.dumps(story.stored(), indent=1))
        gc.collect()  # closes the databases
        with tarfile.open(release / "mesh.tar.xz", "w:xz") as archive:
            archive.add(".", filter=_without_dagster)
        printed |= story.report(folder)
    lines = surface.declared() | surface.json_fields(printed)
    (release / "surface.txt").write_text("".join(f"{line}\n" for line in sorted(lines)))
    shutil.rmtree(folder)


def _without_dagster(member):
    """Dagster migrates its own instance, which also names the machine that ran it."""
    return None if member.name == "./.dmesh/dagster" else member


if __name__ == "__main__":
    main()
