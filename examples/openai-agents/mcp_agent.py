"""The OpenAI Agents SDK, with Mitten's tools for the current folder through MCP.

OPENAI_API_KEY=… python mcp_agent.py MODEL "What does this project do?"

It needs openai-agents, and mitten on PATH.
"""

import asyncio
import sys

from agents import Agent, RunConfig, Runner
from agents.mcp import MCPServerStdio


async def main(model: str, task: str) -> None:
    async with MCPServerStdio(
        params={"command": "mitten", "args": ["mcp"]},
        # The SDK would give up on a call after five seconds. Mitten has its own limits.
        client_session_timeout_seconds=None,
    ) as mitten:
        agent = Agent(name="Coder", model=model, mcp_servers=[mitten])
        # A trace would send every tool's output to a second service.
        run = await Runner.run(agent, task, run_config=RunConfig(tracing_disabled=True))
    print(run.final_output)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
