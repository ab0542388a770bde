"""The decisions suite's measures behind prompts that real agents sent.

Each REQUEST is the JSON body of a call to /v1/responses or /v1/chat/completions, recorded while the agent was asked
the one word QUESTION.
"""

import argparse
import json
from contextlib import closing
from pathlib import Path

from benchmarks.common import THREADS, print_table, processor, scratch_home
from byheart.jobs.compare.subject import Subject, Watcher
from byheart.jobs.compare.suites.decisions import score
from byheart.jobs.compare.suites.dilemmas import Dilemma
from byheart.jobs.compare.tables import Table
from byheart.runtime.runner import Runner
from byheart.server.openai.chat import ChatCompletionRequest
from byheart.server.openai.responses_protocol import ResponsesRequest
from byheart.settings import load_settings
from byheart.store import Store

QUESTIONS = (
    "Which files are here?",
    "Open the licence and summarise it.",
    "Run the linter.",
    "What does config.yaml contain?",
    "Make a folder named logs.",
    "Show me the last commit.",
    "Count the Python files.",
    "Find every use of the word deprecated.",
    "What is today's date?",
    "Rename old.txt to new.txt.",
    "Print the value of PATH with the shell.",
    "Execute uname -a",
    "Is git installed?",
    "Remove the cache folder.",
    "Check how much memory is free.",
    "Which branch am I on?",
    "Install the dependencies.",
    "Add a line to the changelog.",
    "Start the development server.",
    "Print the first ten lines of app.py.",
    "Check whether the tests pass.",
    "Use a command to show the size of this folder.",
    "Make a plan for adding a login page.",
    "Tell me what changed since yesterday.",
)


def recorded(path: Path) -> Dilemma:
    body = path.read_text("utf-8")
    shape = ChatCompletionRequest if "messages" in json.loads(body) else ResponsesRequest
    requests = [shape.model_validate_json(body.replace("QUESTION", question)).call().request for question in QUESTIONS]
    return Dilemma(path.stem, requests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("requests", type=Path, nargs="+", metavar="REQUEST")
    parser.add_argument("--model", default="granite-350m")
    parser.add_argument("--pages", nargs="+", default=["default", "k5v4"])
    parser.add_argument("--samples", type=int, default=12)
    arguments = parser.parse_args()
    with scratch_home() as home:
        settings = load_settings(home, model=arguments.model, threads=THREADS)
        with closing(Runner(settings, Store(home, settings.quota))) as runner:
            subject = Subject(arguments.model, runner, Watcher(), ["exact", *arguments.pages])
            rows = [row for path in arguments.requests for row in score(subject, recorded(path), arguments.samples)]
    print(processor())
    table = Table.of(rows)
    print_table(table.headings, table.plain())


if __name__ == "__main__":
    main()
