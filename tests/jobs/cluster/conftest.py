import pytest


@pytest.fixture
def stored():
    """All that a store knows, except when: each segment's row and bytes, and the blocks, tags and readings."""

    def contents(store):
        rows = store._catalogue.rows
        segments = rows("SELECT name, kind, model, links, tokens, bytes, depth FROM segments")
        tables = {table: sorted(rows(f"SELECT * FROM {table}")) for table in ("links", "tags", "readings")}
        return tables | {"segments": {row: store.path(row[0]).read_bytes() for row in segments}}

    return contents
