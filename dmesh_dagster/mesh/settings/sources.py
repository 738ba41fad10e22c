"""A domain's private sources."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from dmesh_dagster.mesh.settings.base import Settings


class SourceSettings(Settings):
    path: str
    """A file, a folder or a glob, relative to domain.yaml."""
    function: str | None = None
    """When `path` is a .py file, the function in it that returns a DataFrame or an Arrow table."""
    concurrency: PositiveInt = 2
    """How many loads may read the source at once."""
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

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if self.path.endswith(".py") != bool(self.function):
            raise ValueError("`function` and a `path` that ends in .py go together.")
        return self
