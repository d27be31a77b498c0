"""A session as a deepagents sandbox. It needs the extra `deepagents`."""

import contextlib
from typing import Any

from deepagents.backends.protocol import (
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
)
from deepagents.backends.sandbox import BaseSandbox

from ._async import AsyncSession
from ._caller import in_thread
from ._session import Session
from ._types import ToolError

__all__ = ["MittenSandbox"]

# deepagents reads files through commands, and parses what those print.
_MAX_STREAM = 4 << 20


class MittenSandbox(BaseSandbox):
    """The back end for `create_deep_agent`. Closing the session is up to its owner."""

    def __init__(self, session: Session | AsyncSession) -> None:
        self._session = session.sync if isinstance(session, AsyncSession) else session

    @property
    def id(self) -> str:
        return self._session.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        result = self._session.call(
            "system:shell", {"command": command, "timeout_seconds": timeout or 0}
        )
        output = result.output or {}
        stdout, stdout_cut = self._whole(output, "stdout")
        stderr, stderr_cut = self._whole(output, "stderr")
        notes = [f"hint: {denial['hint']}" for denial in output.get("denials") or ()]
        exit_code = output.get("exit_code")
        if error := result.error:
            notes.append(f"error ({error.code}): {error.message}")
            notes += [f"hint: {error.hint}"] if error.hint else []
            exit_code = 124 if error.code == "timeout" else exit_code or 1
        text = ""
        for part in filter(None, [stdout, stderr, *notes]):
            text += part if not text or text.endswith("\n") else "\n" + part
        return ExecuteResponse(text, exit_code, stdout_cut or stderr_cut)

    async def aexecute(
        self, command: str, *, timeout: int | None = None
    ) -> ExecuteResponse:
        return await in_thread(lambda: self.execute(command, timeout=timeout))

    def _whole(self, output: dict[str, Any], stream: str) -> tuple[str, bool]:
        """Returns a stream's text, and whether it still lacks its middle."""
        saved = output.get(f"{stream}_file")
        if saved:
            with contextlib.suppress(ToolError):
                data = self._session.download(saved, limit=_MAX_STREAM)
                return data.decode(errors="backslashreplace"), False
        text = output.get(stream, "")
        return text, bool(saved or output.get("truncated") and " omitted " in text)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        responses = []
        for path, data in files:
            try:
                self._session.upload(_absolute(path), data)
                responses.append(FileUploadResponse(path))
            except ToolError as error:
                responses.append(FileUploadResponse(path, error=_name(error)))
        return responses

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        responses = []
        for path in paths:
            try:
                data = self._session.download(_absolute(path))
                responses.append(FileDownloadResponse(path, data))
            except ToolError as error:
                responses.append(FileDownloadResponse(path, error=_name(error)))
        return responses


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ToolError("invalid_arguments", "deepagents takes only absolute paths")
    return path


def _name(error: ToolError) -> str:
    """Returns deepagents' word for a failure, where it has one."""
    if " is a folder" in error.message:
        return "is_directory"
    return {
        "not_found": "file_not_found",
        "denied": "permission_denied",
        "invalid_arguments": "invalid_path",
    }.get(error.code, str(error))
