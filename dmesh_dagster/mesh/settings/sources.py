"""A domain's private sources."""

from typing import Literal

from pydantic import Field

from dmesh_dagster.mesh.settings.base import Settings


class SourceSettings(Settings):
    path: str
    """A file, a folder or a glob, relative to domain.yaml."""
    nulls: tuple[str, ...] = ()
    """Cells that mean null, besides the empty one."""
    format: Literal["csv", "json"] | None = None
    """What a text file holds, when its name does not say."""
    delimiter: str | None = Field(default=None, pattern=r'^([^"\r\n]|tab|\\t)$')
    """One character, or `tab`. The default is whichever of , ; tab and | fits."""
    encoding: str | None = None
    """The default is UTF-8, UTF-16 or Windows-1252, whichever fits."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of every number."""
    sheet: str | None = None
    """The sheet of a workbook. The default is the one that has the table."""
    header_line: int | None = Field(default=None, ge=1)
    """The line that names the columns, from 1."""
