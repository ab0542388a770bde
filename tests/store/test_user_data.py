import errno
import json

import pytest

from byheart.errors import InputError, NotFoundError, StoreError
from byheart.files import replacing
from byheart.store import Chat, Chats
from tests.store.samples import save_chat


@pytest.mark.parametrize(
    ("fault", "raised"), [(OSError(errno.ENOSPC, "No space"), StoreError), (KeyboardInterrupt,) * 2]
)
def test_a_failed_write_leaves_the_old_content_and_nothing_else(tmp_path, fault, raised):
    target = tmp_path / "file"
    target.write_text("old")
    with pytest.raises(raised), replacing(target) as temporary:
        temporary.write_text("ne")
        raise fault
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_file_that_appears_during_a_write_is_not_overwritten_unasked(tmp_path):
    target = tmp_path / "file"
    with pytest.raises(InputError, match="--force"), replacing(target, overwrite=False) as temporary:
        temporary.write_text("ours")
        target.write_text("theirs")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


@pytest.mark.parametrize("name", ["../../outside", "a/b\\c", "CON", "日記 2"])
def test_a_chat_comes_back_as_saved_and_its_name_is_no_path(tmp_path, name):
    chats, chat = Chats(tmp_path), Chat(name, files={"a.txt": "é"}, messages=[{"role": "user", "content": "🙂"}])
    save_chat(tmp_path, chat)
    assert chats.open(name) == chat
    assert [path.parent for path in tmp_path.rglob("*.json")] == [tmp_path / "chats"]
    chats.remove(name)
    with pytest.raises(NotFoundError):
        chats.open(name)


@pytest.mark.parametrize("name", ["", " ", "a\nb", "x" * 201, "\udcff"])
def test_an_impossible_name_is_refused(tmp_path, name):
    with pytest.raises(InputError):
        save_chat(tmp_path, Chat(name))


@pytest.mark.parametrize(("content", "cause"), [(json.dumps({"version": 99}), "newer byheart"), ("{", "Repair")])
def test_an_unreadable_chat_is_reported_and_hides_no_other(tmp_path, content, cause):
    chats = Chats(tmp_path)
    save_chat(tmp_path, Chat("bad"))
    next((tmp_path / "chats").glob("*.json")).write_text(content)
    save_chat(tmp_path, Chat("good"))
    with pytest.raises(StoreError, match=cause):
        chats.open("bad")
    listed, faults = chats.all()
    assert ([chat.name for chat in listed], len(faults)) == (["good"], 1)
