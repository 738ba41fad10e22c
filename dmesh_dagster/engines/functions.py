"""A source that is a team's Python function, such as a client of an API."""

import sys
import traceback
import uuid
from pathlib import Path
from types import ModuleType
from typing import Any

from dmesh_dagster.contracts.suggest import hint
from dmesh_dagster.errors import DmeshError, PassingError

# Their messages speak of code. Any other could quote a value or a secret.
_OF_CODE = (SyntaxError, ImportError, NameError)


def run_file(file: Path) -> ModuleType:
    """Runs the file afresh, so that an edit counts without a restart."""
    module = ModuleType(f"_dmesh_{uuid.uuid5(uuid.NAMESPACE_URL, str(file)).hex}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # dataclasses and pickle look for it there
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


def call_source(file: Path, name: str) -> Any:
    if not file.is_file():
        raise DmeshError("There is no such file.", file=file)
    try:
        defined = vars(run_file(file))
        if callable(defined.get(name)):
            return defined[name]()
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file)]
        failure = PassingError if isinstance(error, ConnectionError | TimeoutError) else DmeshError
        shown = isinstance(error, _OF_CODE)
        raise failure(
            f"{name}() failed with {type(error).__name__}{f': {error}' if shown else ''}.",
            fix=None if shown else "Call it yourself to see the message, which could be sensitive.",
            file=file,
            line=lines[-1] if lines else getattr(error, "lineno", None),
        ) from None
    raise DmeshError(f"It defines no function {name}().", fix=hint(name, defined), file=file)
