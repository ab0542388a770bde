"""docs/reference/commands.md is made from the commands' help: `python -m tests.cli.test_reference` writes it."""

from pathlib import Path

import typer

from byheart.cli import app
from byheart.settings import Role, Settings

DOCS = Path(__file__).parents[2] / "docs" / "reference"
OPENING = """# Commands

Results go to standard output, and progress to standard error. An error is one line, with its cause and remedy.
The exit status is 1 after an error or a closed pipe, 2 after a wrong command line and 130 after Ctrl-C.
The JSON of `ask` has the fields of the [library's answer](library.md#answers).

This page is made from `--help`, by `python -m tests.cli.test_reference`.
"""


def sections(command, name):
    for word, child in command.commands.items():
        if hasattr(child, "commands"):
            yield from sections(child, f"{name} {word}")
            continue
        context = typer.Context(child, info_name=f"{name} {word}")
        usage = " ".join([name, word, *child.collect_usage_pieces(context)[1:]]).replace("{", "").replace("}", "")
        records = [record for option in child.params if (record := option.get_help_record(context))]
        rows = "".join(f"| `{key}` | {text} |\n" for key, text in records if text not in ("", "[required]"))
        yield f"\n## `{usage}`\n\n{child.help}\n" + (rows and f"\n| | |\n|---|---|\n{rows}")


def reference():
    return OPENING + "".join(sections(typer.main.get_command(app), "byheart"))


def test_the_commands_page_is_up_to_date():
    assert (DOCS / "commands.md").read_text("utf-8") == reference(), __doc__


def test_every_setting_is_documented():
    for page, fields in (("settings.md", Settings.model_fields), ("roles.md", Role.model_fields.keys() - {"name"})):
        text = (DOCS / page).read_text("utf-8")
        assert [field for field in fields if f"`{field}`" not in text] == []


if __name__ == "__main__":
    (DOCS / "commands.md").write_text(reference(), "utf-8")
