import json
import re
from pathlib import Path

import pytest

from byheart.app import router
from byheart.app.roles import Roles
from byheart.errors import InputError, StoreError
from byheart.settings import load_settings

EXAMPLE = (Path(__file__).parents[2] / "examples" / "byheart.toml").read_text()


@pytest.fixture
def trained(configure, home):
    configure(EXAMPLE)
    settings = load_settings()
    router.train(home, list(settings.roles.values()))
    return Roles(settings)


@pytest.mark.parametrize(
    ("text", "role", "reason"),
    [
        ("Some CSS, please", "ui", "keywords"),
        ("any DATA\n SET?", "datasets", "keywords"),
        ("the mean and median of the page", "analysis", "keywords"),
        ("the meaning of formal pages", "general", "default"),
        ("", "general", "default"),
    ],
)
def test_without_a_classifier_whole_words_decide(configure, text, role, reason):
    configure(re.sub(r"(?ms)^examples = \[.*?\]$", "", EXAMPLE))
    choice = Roles(load_settings()).choose("auto", text)
    assert choice.role.name == role and reason in choice.reason and "no role has examples" in choice.reason


def test_an_explicit_role_comes_first_then_the_classifier_then_keywords(trained):
    text = "Hello! Build me a sidebar with a dropdown menu"
    assert trained.choose("stats", text).role.name == "analysis"
    choice = trained.choose("Auto", text)
    assert (choice.role.name, choice.keywords) == ("ui", {"general": ["hello"]})
    assert max(choice.scores, key=choice.scores.get) == "ui"


def test_an_unsure_classifier_gives_way(trained, monkeypatch):
    monkeypatch.setattr(router.Classifier, "scores", lambda *_, **__: {"ui": 0.31, "analysis": 0.3})
    choices = [trained.choose("auto", text) for text in ("a corpus", "hmm")]
    assert [choice.role.name for choice in choices] == ["datasets", "general"]
    assert all("unsure" in choice.reason for choice in choices)


def test_a_role_that_was_removed_since_training_is_never_chosen(trained, configure):
    configure(EXAMPLE.split("[roles.ui]")[0])
    choice = Roles(load_settings()).choose("auto", "Make a login form")
    assert set(choice.scores) == {"general", "datasets", "analysis"}


COOK = "[roles.cook]\nexamples = ['How long do I boil an egg?', 'A recipe for bread']\n"
VET = "[roles.vet]\nexamples = ['My dog is limping', 'The cat will not eat']\n"
BANKER = "[roles.banker]\nexamples = ['Open a savings account', 'What is my interest rate?']\n"


def routed(text):
    role = Roles(load_settings()).choose("auto", text).role
    return role and role.name


def test_examples_are_trained_on_first_use_and_when_they_change(configure, home, monkeypatch):
    trainings, fit = [], router._fit
    monkeypatch.setattr(router, "_fit", lambda *given: trainings.append(1) or fit(*given))
    configure(COOK + VET)
    assert [routed("Baking a cake"), routed("My puppy is sick"), len(trainings)] == ["cook", "vet", 1]
    configure(COOK + VET + BANKER)
    assert [routed("A loan from the bank"), routed("Baking a cake"), len(trainings)] == ["banker", "cook", 2]
    (home / router.CACHE_NAME).write_text("{")
    assert routed("A loan from the bank") == "banker"


def test_examples_from_files_outlast_a_change_of_the_others(configure, home):
    configure(f"{COOK}[roles.sailor]\n")
    more = [("When does the ferry leave?", "sailor"), ("How do I hoist a sail?", "sailor")]
    router.train(home, list(load_settings().roles.values()), more)
    saved = (home / router.FILE_NAME).read_bytes()
    configure(f"{COOK}{VET}[roles.sailor]\n")
    assert [routed("My puppy is sick"), routed("Is there a boat today?")] == ["vet", "sailor"]
    assert (home / router.FILE_NAME).read_bytes() == saved


def test_a_damaged_classifier_is_passed_over_and_a_newer_one_is_kept(trained, home):
    file, roles = home / router.FILE_NAME, list(load_settings().roles.values())
    file.write_text("{")
    choice = trained.choose("auto", "html")
    assert choice.role.name == "ui" and "cannot run" in choice.reason
    file.write_text(json.dumps({"version": router.VERSION + 1}))
    with pytest.raises(StoreError, match="newer"):
        router.train(home, roles)


def test_with_no_roles_auto_is_the_plain_model(model, home):
    assert model.ask("Hi", role="auto", max_tokens=1).trace["role"] is None
    with pytest.raises(InputError, match="0 examples"):
        router.train(home, [])
