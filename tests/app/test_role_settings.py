import pytest

import byheart
from byheart.app.resolver import Resolver
from byheart.app.roles import Roles
from byheart.errors import InputError, NotFoundError
from byheart.protocol import Request, Sampling
from byheart.settings import load_settings

FILE = """
threads = 2
[roles.all]
seed = 5
[roles.data-search]
aliases = ["Finder"]
system = "Find data."
threads = 3
temperature = 0.5
top_k = 7
max_tokens = 9
stop = ["END"]
[roles.other]
"""


def test_flags_override_variables_which_override_the_file(configure, monkeypatch):
    def threads(**flags):
        settings = load_settings(**flags)
        choices = [Roles(settings).choose(name, "") for name in (None, "finder", "other")]
        return [Resolver(settings).resolve(choice).settings.threads for choice in choices]

    configure(FILE)
    monkeypatch.delenv("BYHEART_THREADS")
    assert threads() == [2, 3, 2]
    monkeypatch.setenv("BYHEART_THREADS", "4")
    assert threads() == [4, 4, 4]
    monkeypatch.setenv("BYHEART_ROLES__ALL__THREADS", "5")
    assert threads() == [4, 5, 5]
    monkeypatch.setenv("BYHEART_ROLES__DATA_SEARCH__THREADS", "6")
    assert threads() == [4, 6, 5]
    assert threads(threads=7) == [7, 7, 7]


@pytest.mark.parametrize(("value", "stop"), [("a, b", ("a, b",)), ('["a", "b"]', ("a", "b")), ("[1]", ("[1]",))])
def test_a_variable_gives_one_item_or_a_json_array(configure, monkeypatch, value, stop):
    configure(FILE)
    monkeypatch.setenv("BYHEART_ROLES__OTHER__STOP", value)
    assert load_settings().roles["other"].stop == stop


@pytest.mark.parametrize("name", ["BYHEART_ROLES__OTHRE__SEED", "BYHEART_ROLES__OTHER__SEDE", "BYHEART_ROLES__SEED"])
def test_a_misspelt_variable_is_named(configure, monkeypatch, name):
    configure(FILE)
    monkeypatch.setenv(name, "1")
    with pytest.raises(InputError, match=name):
        load_settings()


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("[roles.a]\nsytem = 'x'", "roles.a.sytem"),
        ("[roles.a]\ntemperature = 'hot'", "roles.a.temperature"),
        ("[roles.a]\ntop_p = 2", "roles.a.top_p"),
        ("[roles.a]\nadapter_scale = nan", "roles.a.adapter_scale"),
        ("[roles.a]\nkeywords = [' ']", "roles.a.keywords"),
        ("[roles.a]\n[roles.b]\naliases = ['A']", "roles.b.aliases"),
        ("[roles.Auto]", "roles.Auto"),
        ("[roles]\na = 1", "roles.a"),
        ("[[roles]]\nname = 'a'", "roles"),
        ("default_role = 'gone'", "default_role"),
        ("thread = 2", "thread"),
        ("[roles.a", "byheart.toml"),
    ],
)
def test_a_mistake_in_the_file_is_reported_with_its_key(configure, text, key):
    configure(text)
    with pytest.raises(InputError, match=key):
        byheart.load()


def test_paths_in_the_file_are_relative_to_it(configure, home):
    (home / "a.gguf").touch()
    configure("\ufeff[roles.a]\r\nadapter = 'a.gguf'\r\nmodel = 'smollm2-135m'")
    role = load_settings().roles["a"]
    assert (role.adapter, role.model) == (str(home / "a.gguf"), "smollm2-135m")


def test_a_role_fills_only_what_the_request_leaves_open(configure):
    configure(FILE)
    roles, resolver = Roles(load_settings()), Resolver(load_settings())
    setup, question = resolver.resolve(roles.choose("FINDER", "")), {"role": "user", "content": "?"}
    filled = resolver.complete(Request([question]), setup, [])
    assert filled.messages == [{"role": "system", "content": "Find data."}, question]
    assert (filled.sampling, filled.max_tokens, filled.stop) == (Sampling(0.5, top_k=7, seed=5), 9, ("END",))
    assert (filled.trace["role"], filled.trace["role_asked"]) == ("data-search", "FINDER")

    own = Request([{"role": "system", "content": "Mine."}, question], max_tokens=3)
    kept = resolver.complete(own, setup, ["temperature", "max_tokens"])
    assert (kept.messages, kept.sampling, kept.max_tokens) == (own.messages, Sampling(0, top_k=7, seed=5), 3)
    assert resolver.complete(Request([question], raw=True), setup, []).messages == [question]
    with pytest.raises(NotFoundError, match="data-search, other"):
        roles.choose("nobody", "")
