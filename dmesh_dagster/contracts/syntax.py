"""A YAML parser's complaint, in the words of someone who typed the file."""

import re
from pathlib import Path

import yaml

from dmesh_dagster.errors import DmeshError

# What a faulty line looks like, and what to do about it. The first that matches is used.
_SLIPS = (
    (r"^(<<<<<<<|=======|>>>>>>>)", "Finish the merge: the file still holds conflict markers."),
    (r"^ *\t", "Indent with spaces: YAML does not allow tabs there."),
    (r"^\s*/[/*]", "Remove the comment: JSON has none, and in YAML one starts with #."),
    (r"^\s*```", "Remove the Markdown fence."),
    (r'"[^"]*\\[^"\\/bfnrtu]', "Put text that holds a backslash in single quotes."),
    (r"^[\s-]*\w+:[^\s/]", "Put a space after the colon."),
    (r"^\s*-\w+:", "Put a space after the dash."),
    (r":\s+[@`%*&!>|]\S", "Put a value that starts with a symbol in quotes."),
    (r"^[\s-]*\w+: +[^\s'\"{\[].*:(\s|$)", "Put a value that holds ': ' in quotes."),
    (r": +'[^']*'[^\s,}\]']", "Inside single quotes, write a quote twice."),
    (
        r"[{,] *\w+: +[^\s'\"{\[][^\s,]*[{\[]",
        "Inside {…}, put a value that holds a bracket in quotes.",
    ),
    (r"^[\s-]*\w+: +\[.*\][^\s,}\]]", "Put a value that starts with '[' in quotes."),
)
_OTHERWISE = "Check the indentation, quotes and brackets on this line and the ones above it."
_UNPRINTABLE = re.compile("[^\t\n\r\x20-\x7e\x85\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def explain(error: yaml.YAMLError, text: str, path: Path) -> DmeshError:
    """The line itself is never quoted, since a settings file may hold a secret."""
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        found = _UNPRINTABLE.search(text)
        return DmeshError(
            "The file holds a character that is not text.",
            fix="Remove it, and save the file as UTF-8.",
            file=path,
            line=text.count("\n", 0, found.start() if found else 0) + 1,
        )
    lines = text.removesuffix("\n").split("\n")
    cause = f"This is not valid YAML: {error.problem}"
    at = min(error.problem_mark.line, len(lines) - 1)
    begun = min(error.context_mark.line, at) if error.context_mark else at
    if begun != at and error.context:
        cause += f" ({error.context} that starts on line {begun + 1})"
    for index in (at, begun, max(at - 1, 0), 0):
        for slip, fix in _SLIPS:
            if re.search(slip, lines[index][:300]):
                return DmeshError(f"{cause}.", fix=fix, file=path, line=index + 1)
    return DmeshError(f"{cause}.", fix=_OTHERWISE, file=path, line=at + 1)
