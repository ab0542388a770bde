"""The web page, in Chromium, against a real server."""

import json
import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import tiny
from tests.server.serving import until

CHAT = "**/v1/chat/completions"
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
NOTES = "The lantern is kept in the north shed.\nIts wick is trimmed on Fridays.\n" * 4
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
DROP = """([name, text]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        assert os.environ.get("CI") != "true", "CI must have Chromium on its PATH."
        pytest.skip("Chromium is not on the PATH.")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=FLAGS) as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """`visit(server)` opens its page. The test fails on a script's error, an alert or a request to another origin."""
    faults = []

    def open_page(server, refusals=False):
        def logged(message):
            # Chromium logs each response that is no success, so a test says whether it expects any.
            if message.type == "error" and not (refusals and message.text.startswith("Failed to load resource")):
                faults.append(message.text)

        page = context.new_page()
        page.on("console", logged)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
        page.goto(server.url)
        return page

    with browser.new_context() as context:
        yield open_page
    assert not faults


@pytest.fixture
def page(visit, server):
    """The shared server's page, which leaves no pack behind."""
    before = pack_names(server)
    yield with_short_answers(visit(server))
    for name in pack_names(server) - before:
        server.http.delete(f"/v1/packs/{name}").raise_for_status()


def pack_names(server):
    return {pack["name"] for pack in server.http.get("/v1/packs").json()["data"]}


def with_short_answers(page):
    """A tiny model never ends an answer by itself."""
    page.route(CHAT, lambda route: route.continue_(post_data=route.request.post_data_json | {"max_tokens": 12}))
    return page


def script(page, *items):
    """Answer with these deltas or errors, which no tiny model can be made to give."""
    chunks = [item if "error" in item else {"choices": [{"delta": item}]} for item in items]
    body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    page.route(CHAT, lambda route: route.fulfill(body=body, content_type="text/event-stream"), times=1)


def button(within, name):
    return within.get_by_role("button", name=name, exact=isinstance(name, str))


def send(page, question):
    """Returns the request's body."""
    page.get_by_label("Message").fill(question)
    with page.expect_request(CHAT) as sent:
        button(page, "Send").click()
    return sent.value.post_data_json


def ask(page, question):
    body = send(page, question)
    expect(button(page, "Send")).to_be_visible()
    return body


def choose(page, files):
    with page.expect_file_chooser() as chooser:
        button(page, re.compile("choose them")).press("Enter")
    chooser.value.set_files([{"name": n, "mimeType": "text/plain", "buffer": t.encode()} for n, t in files.items()])


def make_pack(page, name, files):
    choose(page, files)
    page.get_by_label("Pack name").fill(name)
    page.keyboard.press("Enter")
    expect(page.locator("#packs").get_by_role("checkbox", name=name)).to_be_checked()


def tab_to(page, target):
    for _ in range(60):
        if target.evaluate("node => node === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab never reaches {target}")


def test_a_chat_shows_the_answer_and_what_was_reused(page, server):
    first = ask(page, NOTES)
    answer = server.http.post("/v1/chat/completions", json=first | {"stream": False, "max_tokens": 12}).json()
    text = answer["choices"][0]["message"]["content"]
    assert page.locator(".answer").text_content() == text.strip()

    assert [message["content"] for message in ask(page, "And then?")["messages"]] == [NOTES, text, "And then?"]
    usage = server.http.get("/v1/traces?limit=1").json()["data"][0]["usage"]
    assert usage["cached_tokens"] > 0
    cost = f"Reused {usage['cached_tokens']} of {usage['prompt_tokens']} tokens"
    expect(page.locator(".turn").last).to_contain_text(cost)

    button(page, "Traces").click()
    button(page.get_by_role("dialog"), re.compile(cost)).first.click()
    expect(page.get_by_role("dialog", name="Trace", exact=True)).to_contain_text("reuse stopped")


def test_a_new_chat_starts_empty(page):
    ask(page, "One")
    button(page, "New chat").click()
    expect(page.locator(".turn")).to_have_count(0)
    assert ask(page, "Two")["messages"] == [{"role": "user", "content": "Two"}]


def test_stop_ends_the_work_and_keeps_what_was_said(visit, serve, tmp_path):
    server = serve(model=tiny.gguf(tmp_path / "endless.gguf", window=65536))
    page = visit(server)
    send(page, "Go on for ever")
    expect(page.locator(".answer")).to_contain_text(re.compile(r"\S"))
    button(page, "Stop").click()
    expect(page.locator(".turn")).to_contain_text("Stopped before the end")
    expect(page.get_by_label("Message")).to_be_focused()
    trace = until(lambda: server.http.get("/v1/traces").json()["data"])[0]
    assert trace["finish_reason"] == "cancelled"
    said = ask(with_short_answers(page), "Thanks")["messages"][1]
    assert said["role"] == "assistant" and said["content"]


def test_the_end_stays_in_view_until_the_user_scrolls_up(page):
    ask(page, "line\n" * 60)
    expect(button(page, "Trace")).to_be_in_viewport()
    page.get_by_role("region", name="Chat").press("Home")
    until(lambda: page.locator("#scroller").evaluate("node => node.scrollTop === 0"))
    page.locator(".answer").evaluate("node => node.append('more\\n'.repeat(9))")
    expect(button(page, "Trace")).not_to_be_in_viewport()
    ask(page, "Next")
    expect(button(page, "Trace").last).to_be_in_viewport()


def test_a_role_keeps_its_own_settings(visit, serve, home):
    (home / "byheart.toml").write_text("[roles.terse]\nmax_tokens = 3\ntemperature = 0.5\n")
    server = serve()
    page = visit(server)
    page.get_by_label("Model or role").select_option("terse")
    ask(page, "Hello")
    [trace] = server.http.get("/v1/traces").json()["data"]
    assert (trace["role"], trace["settings"]["temperature"], trace["usage"]["completion_tokens"]) == ("terse", 0.5, 3)


def test_a_source_names_its_place_and_an_upload_its_warnings(page):
    make_pack(page, "shed", {"shed.html": f"<h1>Lantern</h1><p>{NOTES}<canvas></canvas>"})
    expect(page.locator("#packs-status")).to_contain_text("In shed.html: An embedded page, chart or recording")
    ask(page, "Where is the lantern?")
    button(page, 'shed.html, heading "Lantern"').click()
    expect(page.locator(".passage")).to_contain_text("north shed")


def test_files_become_a_pack_whose_source_opens(page, server):
    page.evaluate("""() => {
        const bar = document.getElementById("upload-progress");
        window.stages = [];
        new MutationObserver((changes) => changes.forEach((c) => stages.push(c.addedNodes[0].textContent)))
            .observe(bar, {childList: true});
    }""")
    make_pack(page, "yard/shed notes", {"shed.txt": NOTES, "blank.txt": " "})
    assert {"Opening", "Reading"} <= {stage.split(":")[0] for stage in page.evaluate("stages")}
    expect(page.locator("#packs-status")).to_contain_text("Skipped blank.txt: it is empty")

    assert ask(page, "Where is the lantern?")["packs"] == ["yard/shed notes"]
    button(page, "shed.txt, lines 1–8").click()
    assert page.locator(".passage").text_content().strip() == NOTES.strip()
    button(page, "Close").click()

    button(page, "Delete yard/shed notes").click()
    button(page, "Close").click()
    assert "yard/shed notes" in pack_names(server)
    button(page, "Delete yard/shed notes").click()
    button(page, "Delete").click()
    expect(page.locator("#packs-status")).to_have_text("Deleted yard/shed notes.")
    assert "yard/shed notes" not in pack_names(server)
    page.get_by_role("checkbox", name="Auto").first.check()
    assert ask(page, "And the wick?")["packs"] == ["auto"]


def test_a_dropped_file_names_its_pack_and_is_added_to_one_that_exists(page):
    page.evaluate(DROP, ["lantern.md", NOTES])
    button(page, "Make pack").click()
    expect(page.get_by_role("checkbox", name="lantern")).to_be_checked()
    page.evaluate(DROP, ["lantern.txt", NOTES])
    page.evaluate(DROP, ["lantern.md", NOTES + "It is new."])
    button(page, "Add to pack").click()
    expect(page.locator("#packs-status")).to_contain_text("Replaced the earlier lantern.md.")
    expect(page.get_by_role("checkbox", name="lantern 2 files")).to_be_checked()


def test_a_dropped_folder_brings_its_files(page, server, tmp_path):
    for name in ("yard/shed.txt", "yard/deep/shed.txt", "yard/.hidden"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    tools, data = page.context.new_cdp_session(page), {"items": [], "files": [str(tmp_path / "yard")]}
    for step in ("dragEnter", "dragOver", "drop"):
        event = {"type": step, "x": 600, "y": 300, "data": data | {"dragOperationsMask": 1}}
        tools.send("Input.dispatchDragEvent", event)
    button(page, "Make pack").click()
    expect(page.get_by_role("checkbox", name="yard")).to_be_checked()
    files = {pack["name"]: pack["files"] for pack in server.http.get("/v1/packs").json()["data"]}
    assert sorted(files["yard"]) == ["yard/deep/shed.txt", "yard/shed.txt"]


def test_a_key_is_asked_for_and_kept(visit, serve):
    page = with_short_answers(visit(serve("--api-key", "sesame"), refusals=True))
    button(page, "Cancel").click()
    expect(page.locator("#error")).to_contain_text("needs an API key")
    page.get_by_label("Message").fill("Hello")
    button(page, "Send").click()
    for key, fault in [("wrong", ""), ("sesame", "The server refused that key. Check it.")]:
        expect(page.locator("#key-error")).to_have_text(fault)
        expect(page.locator("#key")).to_be_focused()
        page.keyboard.type(f"{key}\n")
    expect(page.locator(".turn")).to_contain_text("Reused")
    page.reload()
    expect(page.get_by_label("Model or role")).to_have_value("tiny")


def test_errors_lose_nothing(visit, serve):
    server = serve()
    page = visit(server, refusals=True)
    choose(page, {"blank.txt": " "})
    page.get_by_label("Pack name").fill("mine")
    button(page, "Make pack").click()
    expect(page.locator("#packs-error")).to_contain_text("blank.txt")
    expect(page.get_by_label("Pack name")).to_have_value("mine")

    ask(page, "x" * 3000)
    expect(page.locator("#error")).to_contain_text(re.compile("2,?048"))
    expect(page.get_by_label("Message")).to_have_value("x" * 3000)

    script(page, {"content": "Half an"}, {"error": {"message": "The server is stopping."}})
    assert len(ask(page, "Hello")["messages"]) == 1
    expect(page.locator("#error")).to_have_text("The server is stopping.")
    expect(page.locator(".answer")).to_have_text("Half an")

    server.stop()
    ask(page, "Still there?")
    expect(page.locator("#error")).to_contain_text("connection to the server failed")
    expect(page.get_by_label("Message")).to_have_value("Still there?")


def test_reasoning_is_folded_and_code_is_set_apart(page):
    script(page, {"reasoning_content": "Let me see."}, {"content": "**Run** `a`, not 2**3**4:\n```sh\nls **b**\n```"})
    ask(page, "How?")
    expect(page.get_by_text("Let me see.")).to_be_hidden()
    page.get_by_text("Reasoning", exact=True).click()
    expect(page.get_by_text("Let me see.")).to_be_visible()
    shown = "<strong>Run</strong> <code>a</code>, not 2**3**4:\n<pre>ls **b**</pre>"
    assert page.locator(".answer").inner_html() == shown


def test_markup_stays_text(page):
    file = "<img src=x onerror=alert(3)>.txt"
    make_pack(page, MARKUP, {file: f"The lantern {MARKUP}", f"blank{file}": " "})
    expect(page.locator("#packs-status")).to_contain_text(f"Skipped blank{file}")
    ask(page, f"The lantern {MARKUP}")
    script(page, {"reasoning_content": MARKUP}, {"content": f"{MARKUP} `{MARKUP}` ![a](x)"})
    ask(page, "Again")
    expect(page.locator(".answer").last).to_have_text(f"{MARKUP} {MARKUP} ![a](x)")
    for opener in (f"{file}, line 1", "Trace", f"Delete {MARKUP}"):
        button(page, opener).click()
        expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
        expect(page.locator("body :is(img, script, a):not(h1 img)")).to_have_count(0)
        page.keyboard.press("Escape")


def test_the_keyboard_reaches_everything(page):
    keyboard = page.keyboard
    expect(page.get_by_label("Message")).to_be_focused()
    tab_to(page, button(page, re.compile("choose them")))
    make_pack(page, "by keys", {"shed.txt": NOTES})
    tab_to(page, page.get_by_role("checkbox", name="by keys"))
    keyboard.press("Space")
    expect(page.locator("#attached")).to_have_text("Packs: none")
    keyboard.press("Space")
    tab_to(page, page.get_by_label("Message"))
    keyboard.type("Where is")
    keyboard.press("Shift+Enter")
    keyboard.type("the lantern?\n")
    assert page.locator(".question").text_content() == "Where is\nthe lantern?"
    for name in ("shed.txt, lines 1–8", "Trace", "Traces", "Delete by keys"):
        tab_to(page, button(page, name))
        keyboard.press("Enter")
        expect(button(page, "Close")).to_be_focused()
        keyboard.press("Escape")
        expect(button(page, name)).to_be_focused()
    assert page.locator("#spoken").text_content().strip() == page.locator(".answer").text_content()


def test_nothing_spills_over_on_a_phone(page):
    def spilling():
        return page.evaluate("""() => [...document.querySelectorAll("body *")]
            .filter((node) => node.getBoundingClientRect().right > innerWidth).map((node) => node.outerHTML)""")

    page.set_viewport_size({"width": 320, "height": 640})
    expect(page.get_by_role("complementary")).to_be_hidden()
    button(page, "Packs").click()
    make_pack(page, "long" * 15, {"name" * 20 + ".txt": NOTES + "word" * 40})
    assert not spilling()
    ask(page, "lantern " + "word" * 40)
    expect(page.get_by_role("complementary")).to_be_hidden()
    expect(button(page, "Send")).to_be_in_viewport(ratio=1)
    for opener in (re.compile("^namename"), "Trace", "Traces"):
        button(page, opener).click()
        expect(page.get_by_role("dialog")).to_be_visible()
        assert not spilling()
        button(page, "Close").click()
