import json
import zipfile

import pytest

from byheart.errors import InputError
from byheart.packs import Document, archive, export_archive, open_archive


@pytest.fixture
def exported(pack_store, tmp_path):
    document = Document.from_text("a.pdf", "One\nTwo", source_lines=[(3, 4), (5, 5)], page_starts=[1, 2])
    (tmp_path / "blob").write_bytes(b"pages" * 1000)
    pack = pack_store.save("a", [document], description="Numbers")
    export_archive(pack, tmp_path / "a.zip", [("../segment", tmp_path / "blob")])
    return tmp_path / "a.zip", document


def rewrite(path, entry, changes, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as old:
        entries = {name: old.read(name) for name in old.namelist()}
    entries[entry] = json.dumps(json.loads(entries[entry]) | changes)
    with zipfile.ZipFile(path, "w", compression) as new:
        for name, data in entries.items():
            new.writestr(name, data)


def test_round_trip(exported):
    with open_archive(exported[0]) as opened:
        assert (opened.name, opened.description, opened.documents) == ("a", "Numbers", [exported[1]])
        assert opened.blobs == {"../segment": 5000}
        assert b"".join(opened.blob("../segment")) == b"pages" * 1000


@pytest.mark.parametrize(
    ("entry", "changes", "cause"),
    [
        ("manifest.json", {"version": 2}, "newer"),
        ("manifest.json", {"format": "other"}, "another format"),
        ("manifest.json", {"documents": 10**12}, "too many"),
        ("manifest.json", {"documents": 2}, "damaged"),
        ("manifest.json", {"name": ["a"]}, "no string"),
        ("documents/0.json", {"page_starts": [10**30]}, "out of range"),
        ("documents/0.json", {"source_lines": [[1]]}, "damaged"),
    ],
)
def test_bad_content_is_refused(exported, entry, changes, cause):
    rewrite(exported[0], entry, changes)
    with pytest.raises(InputError, match=cause), open_archive(exported[0]):
        pass


def test_expansion_is_bounded(exported, monkeypatch):
    monkeypatch.setattr(archive, "MAX_DOCUMENTS_BYTES", 10)
    with pytest.raises(InputError, match="documents expand"), open_archive(exported[0]):
        pass
    rewrite(exported[0], "manifest.json", {}, zipfile.ZIP_DEFLATED)
    with pytest.raises(InputError, match="blobs expand"), open_archive(exported[0]):
        pass


def test_damage_is_noticed(exported):
    path = exported[0]
    path.write_bytes(path.read_bytes().replace(b"pagespages", b"pagesPAGES", 1))
    with open_archive(path) as opened, pytest.raises(InputError, match="damaged"):
        list(opened.blob("../segment"))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="damaged"), open_archive(path):
        pass
