"""Where this dmesh came from, so that CI installs the same one.

Its name is never used: on a package index, that name may be somebody else's.
"""

import json
import re
import shutil
import subprocess
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname


def install_url() -> str | None:
    """What pip takes in place of a name. None if only this machine is known to have it."""
    return url_of(distribution("dmesh-dagster").read_text("direct_url.json"))


def url_of(record: str | None) -> str | None:
    """`record` is the direct_url.json that an installer leaves beside a package."""
    origin = json.loads(record or "{}")
    url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
    folder = origin.get("subdirectory")
    if url.startswith("file:") and "archive_info" not in origin:
        clone = Path(url2pathname(urlsplit(url).path), folder or "")
        commit = commit or "HEAD"
        if not _is_pushed(clone, commit):
            return None
        url = git(clone, "remote", "get-url", "origin") or ""
        commit, folder = git(clone, "rev-parse", commit), git(clone, "rev-parse", "--show-prefix")
    if (public := _without_secrets(url)) is None:
        return None
    pinned = f"git+{public}@{commit}" if commit else public
    return f"{pinned}#subdirectory={folder.rstrip('/')}" if folder else pinned


def _is_pushed(clone: Path, commit: str) -> bool:
    """A copy that merely lies inside another project's repository is not."""
    return bool(
        clone.is_dir()
        and git(clone, "ls-files", "pyproject.toml")
        and git(clone, "branch", "--remotes", "--contains", commit, "origin/*")
    )


def _without_secrets(url: str) -> str | None:
    """Over HTTPS, as CI has no SSH key. A user or a query may be a token."""
    found = re.fullmatch(r"(https?|ssh)://(?:[^/]*@)?([^/?#]+)/([^?#]+).*", url)
    if found and found[1] != "ssh":
        return f"{found[1]}://{found[2]}/{found[3]}"
    found = found or re.fullmatch(r"()[\w.-]+@([\w.-]+):/?(.+)", url)
    return f"https://{found[2].partition(':')[0]}/{found[3]}" if found else None


def git(folder: Path, *arguments: str) -> str | None:
    """None where there is no git, no repository or no such setting."""
    if shutil.which("git") is None:
        return None
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False)
    return None if done.returncode else done.stdout.decode(errors="replace").strip() or None
