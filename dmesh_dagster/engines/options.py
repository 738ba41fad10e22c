"""The settings that settle what a file leaves open."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from dmesh_dagster.errors import DmeshError


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    nulls: Sequence[str] = ()
    delimiter: str | None = None
    escape: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    header_line: int | None = None

    def __post_init__(self) -> None:
        if self.delimiter in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise DmeshError(f"{setting('delimiter')} must be one character, or `tab`.")
        if self.escape not in (None, "backslash"):
            raise DmeshError(f"{setting('escape')} must be `backslash`.")
        if self.decimal not in (None, ".", ","):
            raise DmeshError(f"{setting('decimal')} must be '.' or ','.")
        if self.header_line is not None and self.header_line < 1:
            raise DmeshError(f"{setting('header_line')} counts from 1.")
        try:
            codecs.getincrementaldecoder(self.encoding or "utf-8")
            "".encode(self.encoding or "utf-8")  # refuses codecs that are not for text
        except LookupError:
            raise DmeshError(
                f"There is no encoding called {self.encoding!r}.",
                fix="Use a name such as utf-8, windows-1250 or shift_jis.",
            ) from None


def setting(name: str) -> str:
    """How a message names a setting, which is a key of a source and a flag of commands."""
    return f"`{name}` (--{name.replace('_', '-')})"
