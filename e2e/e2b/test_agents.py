"""Agent frameworks finish a scripted task through their own E2B back ends."""

import os
import subprocess
import sys
from pathlib import Path

from smolagents import CodeAgent
from smolagents.models import ChatMessage, Model


def test_the_openai_agents_sdk():
    """It pins older SDKs of E2B's, so it runs in a process that has those."""
    older = Path(os.environ["MITTEN_TEST_E2B"], "older")
    env = os.environ | {"PYTHONPATH": str(older), "E2B_VALIDATE_API_KEY": "false"}
    command = [sys.executable, Path(__file__).with_name("openai_agent.py")]
    assert subprocess.check_output(command, env=env, text=True, timeout=300) == "42\n"


def test_smolagents():
    steps = [
        "import os\ntotal = sum(range(10))\nprint('in', os.getcwd())",
        "1 / 0",
        "final_answer(total - 3)",
    ]
    prompts = []

    class Scripted(Model):
        def generate(self, messages, **options):
            prompts.append(str(messages[-1].content))
            return ChatMessage("assistant", f"<code>\n{steps.pop(0)}\n</code>")

    with CodeAgent([], Scripted(), executor_type="e2b", verbosity_level=-1) as agent:
        assert agent.run("Work it out.") == 42
    assert "in /home/user" in prompts[1]
    assert "ZeroDivisionError" in prompts[2]
