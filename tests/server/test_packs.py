from tests.packs.parsing.test_powerpoint import deck
from tests.rig import manual, topic
from tests.server.serving import bearer, cached, events, prose


def test_a_pack_from_upload_to_removal(server):
    files = {"../../notes/otter.md": "The otter is called Quill.\n" + prose("River"), "blob.bin": b"\0\1"}
    made = server.upload("zoo/a b", files, description="Animals").json()
    assert (made["files"], [each["file"] for each in made["skipped"]]) == (["notes/otter.md"], ["blob.bin"])
    listed = {model["id"]: model["byheart"]["kind"] for model in server.http.get("/v1/models").json()["data"]}
    assert listed["tiny@zoo/a b"] == "pack"
    assert "tiny@zoo/a b" in [model["name"] for model in server.http.get("/api/tags").json()["models"]]

    for way in ({"model": "tiny@zoo/a b"}, {"packs": ["zoo/a b"]}, {"packs": ["auto"]}):
        answer = server.chat("What is the otter Quill called?", **way)
        assert cached(answer) >= made["tokens"]
        source = answer.json()["sources"][0]
        assert (source["pack"], source["file"]) == ("zoo/a b", "notes/otter.md")
    passage = server.http.get("/v1/passages", params={"pack": source["pack"], "passage": source["passage"]})
    assert "Quill" in passage.json()["text"]
    assert server.http.get("/v1/passages", params={"pack": source["pack"], "passage": 10**30}).status_code == 404

    assert server.http.delete("/v1/packs/zoo%2Fa%20b").status_code == 200
    assert server.chat(model="tiny@zoo/a b").status_code == 404


def test_an_upload_reports_its_progress(server):
    *steps, last = events(server.upload("slow", {"a.md": prose("Slow", 30)}, stream="true").iter_lines())
    assert (steps[0]["stage"], steps[-1]["stage"]) == ("opening", "reading")
    assert steps[-1]["done"] == last["pack"]["tokens"]
    assert server.http.delete("/v1/packs/slow").status_code == 200


def test_bad_uploads_make_no_pack(server):
    assert "name" in server.upload("", {"a.md": "Text"}).json()["error"]["message"]
    assert server.upload("a\nb", {"a.md": "Text"}, stream="true").status_code == 400
    assert server.upload("bad", {"a.md": "Text"}, model="none", stream="true").status_code == 404
    assert (
        "binary"
        in list(events(server.upload("bad", {"a.bin": b"\0"}, stream="true").iter_lines()))[-1]["error"]["message"]
    )
    assert "bad" not in [pack["name"] for pack in server.http.get("/v1/packs").json()["data"]]


def test_uploads_add_to_a_pack_whose_files_can_be_shown_and_forgotten(server):
    def texts(**params):
        return [each["text"] for each in server.http.get("/v1/documents", params=params).json()["data"]]

    server.upload("a/b", {"a.md": "One", "b.md": "Two"}, description="Numbers")
    parts = [("files", ("a.md", "Three")), ("files", ("a.md", "Four"))]
    made = server.http.post("/v1/packs", data={"name": "a/b"}, files=parts).json()
    assert (made["replaced"], made["added"], made["kept"]) == (["a.md"], ["a (2).md"], ["b.md"])
    shown = server.http.get("/v1/packs/a/b").json()
    assert (shown["files"], shown["description"]) == (["a.md", "b.md", "a (2).md"], "Numbers")
    assert texts(pack="a/b", file="b.md") == ["Two"]

    for params, status in (({}, 400), ({"file": "none"}, 404), ({"file": ["a.md", "b.md"]}, 200)):
        assert server.http.delete("/v1/documents", params={"pack": "a/b", **params}).status_code == status
    assert texts(pack="a/b") == ["Four"]
    assert server.upload("a/b", {"c.md": "Five"}, replace="yes").status_code == 400
    assert "`replace`" in server.upload("a/b", {"c.md": "Five"}, replce="true").json()["error"]["message"]
    assert server.upload("a/b", {"c.md": "Five"}, replace="true").json()["files"] == ["c.md"]
    assert server.http.delete("/v1/packs/a/b").status_code == 200


def test_a_key_s_files_are_its_own_and_have_a_share_of_the_quota(serve, model, tmp_path):
    bulk = "This fact is worth keeping.\n" * 4000  # its passages are alike, so few are embedded
    (tmp_path / "a.md").write_text("The operator's.")
    model.read("shared", tmp_path / "a.md", texts="More.")
    server = serve("--api-key", "first", "--api-key", "second", env={"BYHEART_QUOTA": "1MB"})
    assert server.upload("big", {"a.md": bulk, "b.md": "Short."}, key="first").status_code == 200
    refused = server.upload("big", {"c.md": bulk * 2}, key="first")
    assert (refused.status_code, refused.json()["error"]["code"]) == (413, "quota_exceeded")
    assert server.upload("own", {"a.md": bulk}, key="second").status_code == 200

    def call(method, key, **params):
        return server.http.request(method, "/v1/documents", params=params, headers=bearer(key))

    assert call("GET", "second", pack="big").status_code == 404
    assert call("DELETE", "first", pack="shared", file="a.md").status_code == 403
    assert call("GET", "first", pack="shared", file=str(tmp_path / "a.md")).status_code == 404
    assert str(tmp_path) not in server.http.get("/v1/packs/shared", headers=bearer("first")).text
    assert call("DELETE", "first", pack="big", file="a.md").json()["dropped"] == ["a.md"]
    assert server.upload("more", {"a.md": bulk}, key="first").status_code == 200


def test_whole_reads_and_attaches_all_of_a_long_pack(server):
    made = server.upload("long", {"a.md": manual(range(8))}, whole="true").json()
    assert made["whole"] and cached(server.chat(packs=["long"], whole=True)) >= made["tokens"]
    assert server.chat(topic(2), packs=["long"]).json()["usage"]["prompt_tokens"] < made["tokens"] / 2
    assert server.http.delete("/v1/packs/long").status_code == 200


def test_an_upload_keeps_its_places_and_warnings(server):
    made = server.upload("deck", {"deck.pptx": deck()}).json()
    [warning] = made["warnings"]
    assert warning["file"] == "deck.pptx" and "chart" in warning["message"]
    assert server.http.get("/v1/packs/deck").json()["warnings"] == [warning]
    assert server.chat("Depot Crates?", packs=["deck"]).json()["sources"][0]["place"] == "slide 3"
    assert server.http.delete("/v1/packs/deck").status_code == 200
