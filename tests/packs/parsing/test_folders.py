import json
import os

import pytest

from byheart.errors import InputError
from byheart.packs import documents, read_bytes, read_paths, triple_library

TRIPLE = {"subject": "Ada", "predicate": "born_in", "object": 1815}


def make(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text if isinstance(text, str) else json.dumps(text))
    return root


def names(*paths):
    return [document.file for document in read_paths(paths)[0]]


def test_gitignore_applies_from_the_repository_down(tmp_path):
    files = [
        "d/a.md",
        "d/b.log",
        "d/build/c.md",
        "d/sub/keep.log",
        "d/sub/x.md",
        "d/x.md",
        "d/.env",
        ".git/HEAD",
    ]
    make(tmp_path, dict.fromkeys(files, "text"))
    make(tmp_path, {".gitignore": "*.log\r\nbuild/\r\n!\r\n", "d/sub/.gitignore": "!keep.log\n/x.md"})
    assert names(tmp_path / "d") == ["a.md", "sub/keep.log", "x.md"]
    assert names(tmp_path / "d/build", tmp_path / "d/b.log") == ["c.md", "b.log"]


@pytest.mark.skipif(os.name == "nt", reason="needs links and pipes")
def test_links_pipes_and_huge_files_cost_nothing_else(tmp_path):
    root = make(tmp_path, {"d/z.md": "text", "outside.md": "no", "shelf/b.md": "text"}) / "d"
    links = {"again": ".", "up": "..", "self": "self", "a.md": "z.md", "shelf": "../shelf"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    with open(root / "huge.txt", "wb") as huge:
        huge.truncate(documents.MAX_DOCUMENT_CHARACTERS + 1)
    read, skipped = read_paths([root])
    assert [document.file for document in read] == ["z.md", "shelf/b.md"]
    assert [each.file for each in skipped] == ["huge.txt", "pipe", "self"]
    assert "50 MB" in skipped[0].reason and "pipe" in skipped[1].reason


def test_each_file_comes_once_under_a_name_of_its_own(tmp_path):
    make(tmp_path, {"a/r.md": "one", "b/r.md": "two"})
    assert names(tmp_path / "a", tmp_path / "b/r.md", tmp_path / "a/r.md") == ["r.md", "b/r.md"]


def test_nothing_readable_is_an_error(tmp_path):
    with pytest.raises(InputError, match="no files"):
        read_paths([tmp_path])
    with pytest.raises(InputError, match=r"gone\.md.*no such file"):
        read_paths([tmp_path / "gone.md"])
    with pytest.raises(InputError, match=r"a\.md.*empty"):
        read_paths([make(tmp_path, {"a.md": ""})])


def test_a_pack_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_PACK_CHARACTERS", 5)
    with pytest.raises(InputError, match="several packs"):
        read_paths([make(tmp_path, {"a.md": "four", "b.md": "four"})])


def test_triples_become_sentences_that_point_to_their_lines():
    text = json.dumps({"triples": [TRIPLE, {"s": "Ada", "p": "workedWith", "o": "Babbage"}]}, indent=1)
    document = read_bytes("a.json", text.encode())
    assert document.text == "Ada born in 1815.\nAda worked with Babbage."
    assert document.lines(2, 2) == (9, 11)
    assert read_bytes("a.json", b'{"triples": [[3, 4, 5]]}').text == '{"triples": [[3, 4, 5]]}'


def test_a_library_holds_files_and_folders(tmp_path):
    files = {
        "a.json": {"pack_name": "people", "description": "Who is who", "triples": [TRIPLE]},
        "b.json": {"pack_name": "people", "triples": [TRIPLE]},
        "bad.json": {"triples": [TRIPLE, {"s": "Ada"}]},
        "bare/triples.json": [TRIPLE],
        "settings.json": {"other": 1},
    }
    skipped = []
    library = triple_library(make(tmp_path, files), skipped)
    assert list(library) == ["people", "people-2", "bare"]
    assert library["people"].description == "Who is who"
    assert library["bare"].documents[0].text == "Ada born in 1815."
    assert [each.file for each in skipped] == ["bad.json"]
    assert list(triple_library(tmp_path / "bare")) == ["bare"]
    with pytest.raises(InputError, match=r"bad\.json: triple 2"):
        triple_library(tmp_path)
