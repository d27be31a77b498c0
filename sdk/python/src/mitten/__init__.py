"""Runs an AI agent's tool calls in Mitten's sandbox.

with Client.local(workspace=".") as client, client.session() as session:
    reply = model(messages, tools=session.tools("openai"))
    messages += [reply, *session.dispatch(reply)]
"""

from ._agent import AgentRun, arun_agent, run_agent
from ._approval import Answer, ApprovalRequest, Approver, ask_in_terminal
from ._async import AsyncClient, AsyncSession
from ._async_programs import AsyncProcess
from ._client import Client
from ._exec import Chunk, Completed, ExecError, Process
from ._files import FileInfo
from ._session import Session
from ._types import (
    Change,
    Changes,
    Checkpoint,
    Diff,
    Error,
    Event,
    Format,
    HistoryEntry,
    Messages,
    MittenError,
    Output,
    Progress,
    Result,
    Token,
    Tool,
    ToolError,
)

__all__ = [
    "AgentRun",
    "Answer",
    "ApprovalRequest",
    "Approver",
    "AsyncClient",
    "AsyncProcess",
    "AsyncSession",
    "Change",
    "Changes",
    "Checkpoint",
    "Chunk",
    "Client",
    "Completed",
    "Diff",
    "Error",
    "Event",
    "ExecError",
    "FileInfo",
    "Format",
    "HistoryEntry",
    "Messages",
    "MittenError",
    "Output",
    "Process",
    "Progress",
    "Result",
    "Session",
    "Token",
    "Tool",
    "ToolError",
    "arun_agent",
    "ask_in_terminal",
    "run_agent",
]
