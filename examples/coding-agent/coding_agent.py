"""A coding agent for the current folder.

OPENAI_API_KEY=… python coding_agent.py MODEL "Make the failing test pass."
"""

import sys
from typing import Any

from mitten import Client, ask_in_terminal, run_agent
from openai import OpenAI

INSTRUCTIONS = (
    "You work in a repository. Read before you edit, and run the tests after."
)


def main(model: str, task: str) -> None:
    openai = OpenAI()

    def ask(messages: list[Any], tools: list[Any]) -> object:
        return openai.chat.completions.create(
            model=model, messages=messages, tools=tools
        )

    history = [
        {"role": "system", "content": INSTRUCTIONS},
        {"role": "user", "content": task},
    ]
    with Client.local() as client, client.session(approve=ask_in_terminal) as session:
        run = run_agent(session, ask, history, max_turns=40)
    print(run.text if run.finished else f"Stopped after {run.turns} turns.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
