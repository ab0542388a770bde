"""Read a handbook once, then answer from it in a new process, and show the time that this saves."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

HANDBOOK = Path(__file__).with_name("handbook.md")
PACK = "demo-handbook"
QUESTION = "How long does the warranty last?"


def byheart(*arguments: str) -> Any:
    command = [sys.executable, "-m", "byheart", *arguments, "--json"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit(done.returncode)  # it has said why
    return json.loads(done.stdout)


def main() -> None:
    print(f"$ byheart read {PACK} examples/handbook.md --whole", flush=True)
    pack = byheart("read", PACK, str(HANDBOOK), "--whole")
    print(f"{pack['tokens']:,} tokens, kept as {pack['bytes'] / 1e6:.0f} MB of pages.\n")

    print(f'$ byheart ask "{QUESTION}" -p {PACK} --whole', flush=True)
    answer = byheart("ask", QUESTION, "-p", PACK, "--whole", "--max-tokens", "80", "--stop", "\n")
    print(answer["text"])
    for source in answer["sources"][:1]:
        print(f"Source: {source['file']}, lines {source['first_line']} to {source['last_line']}")

    print("\nFor comparison, the same question with the handbook read afresh...", flush=True)
    afresh = byheart("ask", f"{HANDBOOK.read_text('utf-8')}\n{QUESTION}", "--max-tokens", "1", "--no-store")
    slow, quick = (run["timings"]["first_token_ms"] / 1000 for run in (afresh, answer))
    print(f"  reading again: first token after {slow:.2f} s")
    print(f"  by heart:      first token after {quick:.2f} s, with {answer['usage']['cached_tokens']:,} tokens reused")
    print(f"  saved:         {slow - quick:.1f} s on every question, which is {slow / quick:.0f} times sooner")


if __name__ == "__main__":
    main()
