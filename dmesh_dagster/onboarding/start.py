"""The files of a new mesh. One that is already there is kept as it is."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from dmesh_dagster.catalog.exports import schemas
from dmesh_dagster.contracts.document import read_text
from dmesh_dagster.errors import DmeshError, location
from dmesh_dagster.onboarding.installed import git, install_url
from dmesh_dagster.onboarding.writing import SCHEMAS, create, inline, relative, schema_line

_PLACEHOLDER = "data-owner@example.com"
_LOCATION = "dmesh_dagster.definitions"
_WORKSPACE = f"""\
load_from:
  - python_module: {{module_name: {_LOCATION}, location_name: dmesh}}
"""


@dataclass
class Started:
    created: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)
    to_do: list[str] = field(default_factory=list)

    def write(self, path: Path, text: str) -> bool:
        is_new = create(path, text)
        (self.created if is_new else self.kept).append(path)
        return is_new


def start_mesh(root: Path, name: str | None, email: str | None, now: datetime) -> Started:
    """`root` is the contracts folder. The workspace goes beside it, and CI at the top of git."""
    if email and not _is_address(email):
        raise DmeshError(f"{email!r} is not an email address.", fix="Correct --email.")
    started, project = Started(), root.parent
    project.mkdir(parents=True, exist_ok=True)
    email = email or git(project, "config", "user.email")
    email = email if email and _is_address(email) else None
    settings = root / ("mesh.yml" if (root / "mesh.yml").exists() else "mesh.yaml")
    text = _settings(name or project.name, email or _PLACEHOLDER)
    if started.write(settings, text) and not email:
        step = f"Replace {_PLACEHOLDER} in {location(settings)} with a real address."
        started.to_do.append(step)
    for file, schema in schemas.files(root, now).items():
        started.write(root / SCHEMAS / file, schema)
    workspace = project / "workspace.yaml"
    if not started.write(workspace, _WORKSPACE) and _LOCATION not in read_text(workspace):
        entry = _WORKSPACE.splitlines()[1].strip()
        started.to_do.append(f"Add this under `load_from` in {location(workspace)}: {entry}")
    if root.name != "contracts":
        started.to_do.append(f"Set DMESH_CONTRACTS to {location(root)}, so that dmesh finds it.")
    _add_gate(started, root)
    return started


def _is_address(text: str) -> bool:
    return "@" in text.strip("@") or text.startswith("${")


def _settings(name: str, email: str) -> str:
    return (
        f"{schema_line('mesh', depth=0)}name: {inline(name)}\n"
        "# The last step of every escalation. A contact has an email, Apprise URLs, or both:\n"
        '# {email: ..., notify: ["${SLACK_URL}"]}\n'
        f"authority: {inline({'email': email})}\n"
    )


def _add_gate(started: Started, root: Path) -> None:
    top = Path(git(root, "rev-parse", "--show-toplevel") or root.parent).resolve()
    main = top / ".gitlab-ci.yml"
    on_gitlab = main.exists() or "gitlab" in (git(root, "remote", "get-url", "origin") or "")
    template = Path(__file__).with_name("templates") / f"{'gitlab' if on_gitlab else 'github'}.yml"
    origin = install_url()
    text = template.read_text(encoding="utf-8")
    text = text.replace("CONTRACTS: contracts", f"CONTRACTS: {inline(relative(root, top))}")
    text = text.replace('INSTALL_FROM: ""', f"INSTALL_FROM: {json.dumps(origin or '')}")
    gate = top / (".gitlab/dmesh.yml" if on_gitlab else ".github/workflows/dmesh.yml")
    if started.write(gate, text) and origin is None:
        started.to_do.append(
            f"Set INSTALL_FROM in {location(gate)} to where CI can get dmesh: a git URL, or a "
            "wheel in this repository. Until then the gate fails."
        )
    if on_gitlab:
        include = "include: [{local: .gitlab/dmesh.yml}]"
        if not started.write(main, f"{include}\n") and ".gitlab/dmesh.yml" not in read_text(main):
            started.to_do.append(f"Add this to {location(main)}: {include}")
