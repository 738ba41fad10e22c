import pkgutil
from importlib import import_module

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from dmesh_dagster.errors import DmeshError
from dmesh_dagster.storage import state
from dmesh_dagster.storage.state.database import open_state, sqlite_url
from dmesh_dagster.storage.state.schema import metadata


@pytest.fixture
def url(tmp_path):
    return sqlite_url(tmp_path / "state.sqlite")


def test_the_migrations_make_the_tables_that_the_code_declares(url, tmp_path):
    for module in pkgutil.iter_modules(state.__path__):
        import_module(f"{state.__name__}.{module.name}")
    with open_state(url, tmp_path).connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "dmesh_revision"})
        assert compare_metadata(context, metadata) == []


def test_state_from_a_later_release_is_left_alone(url, tmp_path):
    with open_state(url, tmp_path).begin() as connection:
        connection.execute(text("UPDATE dmesh_revision SET version_num = '9999'"))
    with pytest.raises(DmeshError, match="later release"):
        open_state(url, tmp_path)


def test_a_state_that_cannot_be_opened_is_explained_without_its_url(url, tmp_path):
    (tmp_path / "state.sqlite").write_text("not a database " * 100)
    for broken in (url, "nope://user:secret@host/db", "secret"):
        with pytest.raises(DmeshError, match=r"storage\.state") as caught:
            open_state(broken, tmp_path)
        assert "secret" not in str(caught.value)
