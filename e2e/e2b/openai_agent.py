"""An agent with a scripted model that mends a program, for test_agents.py."""

import asyncio
from importlib.metadata import version
from pathlib import Path

from agents import RunConfig, Runner
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call


async def main():
    assert version("e2b") == "2.31.0"
    lines = "python3 sum.py", "sed -i s/-/+/ sum.py && python3 sum.py | tee answer"
    calls = [[function_call("exec_command", {"cmd": c}, call_id=c[:3])] for c in lines]
    model = ScriptedModel([*calls, [assistant_message("Mended.")]])
    agent = SandboxAgent(name="mender", model=model, capabilities=[Shell()])
    files = {"sum.py": File(content=b"print(40 - 2)\n")}

    client = E2BSandboxClient()
    session = await client.create(
        manifest=Manifest(root="/home/user/workspace", entries=files),
        options=E2BSandboxClientOptions("e2b", pause_on_exit=True),
    )
    async with session:
        config = RunConfig(sandbox=SandboxRunConfig(session=session))
        result = await Runner.run(agent, "Mend sum.py.", run_config=config)
    outputs = [i.output for i in result.new_items if i.type == "tool_call_output_item"]
    assert [output.split()[-1] for output in outputs] == ["38", "42"], outputs
    assert result.final_output == "Mended."

    async with await client.resume(session.state) as resumed:
        assert resumed.state.sandbox_id == session.state.sandbox_id
        print((await resumed.read(Path("answer"))).read().decode(), end="")


asyncio.run(main())
