"""Files for a program: by stream, by folder, and one by one."""

import contextlib
import errno
import io
import json
import os
import tempfile
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import IO, Any, Literal, Protocol, cast

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from ._approval import consult
from ._archive import pack, unpack
from ._base import Data, SessionBase, pieces
from ._local import StrPath
from ._types import MittenError, ToolError
from ._wire import result_from
from .v1 import mitten_pb2 as pb


@dataclass(frozen=True)
class FileInfo:
    """A file. `mode` holds its permission bits, and `link` a link's target."""

    name: str
    kind: Literal["file", "folder", "link", "other"]
    size: int
    mode: int
    modified: datetime
    link: str = ""


def _info(entry: dict[str, Any]) -> FileInfo:
    time = Timestamp()
    time.FromJsonString(entry["modified"])
    return FileInfo(**{**entry, "modified": time.ToDatetime(timezone.utc)})


class _Reply(Protocol):
    @property
    def result(self) -> pb.Result: ...


class _Reader(io.RawIOBase):
    """A download as a file. `output` is the call's, once all has been read."""

    output: Any = None

    def __init__(self, parts: Generator[bytes, None, Any]) -> None:
        self._parts, self._rest = parts, memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        try:
            self._rest = self._rest or memoryview(next(self._parts))
        except StopIteration as end:
            self.output = self.output or end.value
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


class Files(SessionBase):
    """Each method raises `ToolError`, with an `errno`, when its call fails."""

    def upload(self, path: StrPath, data: Data) -> None:
        """Writes a file of any size, whole or not at all, under the rules of fs:write_file."""
        if isinstance(data, bytes | bytearray | memoryview | str):
            return self._upload(path, lambda: data)
        if isinstance(data, io.BufferedIOBase | io.RawIOBase) and data.seekable():
            return self._upload(path, _rewinding(cast(IO[bytes], data)))
        # It is sent again after an approval.
        with tempfile.TemporaryFile() as spool:
            spool.writelines(pieces(data))
            spool.seek(0)
            self._upload(path, _rewinding(spool))

    def download(self, path: StrPath, *, limit: int | None = None) -> bytes:
        """Reads a file under the rules of fs:read_file.

        A file of over `limit` bytes fails with limit_exceeded.
        """
        content = bytearray()
        with contextlib.closing(self.download_stream(path)) as parts:
            for part in parts:
                content.extend(part)
                if limit is not None and len(content) > limit:
                    message = f"{path} is over {limit} bytes"
                    raise ToolError("limit_exceeded", message, errno.EFBIG)
        return bytes(content)

    def download_stream(self, path: StrPath) -> Generator[bytes, None, None]:
        """Is `download` in pieces. The file is whole only if the loop ends by itself."""
        yield from self._download(path, folder=False)

    def upload_folder(self, path: StrPath, local: StrPath) -> None:
        """Copies what the folder `local` holds into `path`, with modes and links."""
        with tempfile.TemporaryFile() as spool:
            pack(os.fspath(local), spool)
            spool.seek(0)
            self._upload(path, _rewinding(spool), folder=True)

    def download_folder(self, path: StrPath, local: StrPath) -> list[str]:
        """Copies what `path` holds into the folder `local`, and nowhere else.

        Returns the names that it skipped: what is hidden, and sockets and the like.
        """
        with contextlib.closing(self._download(path, folder=True)) as parts:
            reader = _Reader(parts)
            unpack(cast(IO[bytes], reader), os.fspath(local))
            reader.readall()
        return list(reader.output["skipped"])

    def stat(self, path: StrPath) -> FileInfo:
        """Describes a file, or a link itself, under the rules of fs:list_dir."""
        request = pb.StatFileRequest(session=self.id, path=os.fspath(path))
        return _info(self._transfer("StatFile", lambda: request, pb.StatFileResponse))

    def listdir(self, path: StrPath = ".") -> list[FileInfo]:
        """Describes all that lies directly in a folder, by name."""
        request = pb.ListFolderRequest(session=self.id, path=os.fspath(path))
        output = self._transfer("ListFolder", lambda: request, pb.ListFolderResponse)
        return [_info(entry) for entry in output["entries"]]

    def mkdir(self, path: StrPath) -> None:
        """Makes a folder and those above it. It may exist already."""
        request = pb.MakeFolderRequest(session=self.id, path=os.fspath(path))
        self._transfer("MakeFolder", lambda: request, pb.MakeFolderResponse)

    def move(self, path: StrPath, to: StrPath) -> None:
        """Renames a file, a link or a folder, replacing a file at `to`."""
        request = pb.MoveFileRequest(
            session=self.id, path=os.fspath(path), to=os.fspath(to)
        )
        self._transfer("MoveFile", lambda: request, pb.MoveFileResponse)

    def remove(self, path: StrPath, *, recursive: bool = False) -> None:
        """Calls fs:delete, and so needs approval as that does."""
        arguments = json.dumps({"path": os.fspath(path), "recursive": recursive})
        request = pb.CallToolRequest(
            session=self.id, tool="fs:delete", arguments_json=arguments
        )
        self._transfer("CallTool", lambda: request, pb.CallToolResponse)

    def _upload(
        self, path: StrPath, content: Callable[[], Data], folder: bool = False
    ) -> None:
        first = pb.UploadFileRequest(
            session=self.id, path=os.fspath(path), folder=folder
        )

        def messages() -> Iterator[pb.UploadFileRequest]:
            yield first
            for piece in pieces(content()):
                yield pb.UploadFileRequest(data=piece)

        self._transfer("UploadFile", messages, pb.UploadFileResponse)

    def _download(self, path: StrPath, folder: bool) -> Generator[bytes, None, Any]:
        request = pb.DownloadFileRequest(
            session=self.id, path=os.fspath(path), folder=folder
        )
        self._connection.wait_for_server()
        for last_try in (False, True):
            replies = self._open(
                "DownloadFile", lambda: request, pb.DownloadFileResponse
            )
            with contextlib.closing(replies):
                for reply in replies:
                    if reply.data:
                        yield reply.data
            if not reply.HasField("result"):
                raise MittenError("internal", "the download ended without a result")
            if last_try or not self._ask_about(reply.result):
                break
        return result_from(reply.result).unwrap()

    def _transfer(
        self,
        method: str,
        request: Callable[[], Message | Iterator[Message]],
        reply: type[Message],
    ) -> Any:
        def attempt() -> pb.Result:
            (answer,) = self._open(method, request, reply)
            return cast(_Reply, answer).result

        self._connection.wait_for_server()
        result = attempt()
        if self._ask_about(result):
            result = attempt()
        return result_from(result).unwrap()

    def _ask_about(self, result: pb.Result) -> bool:
        """Settles the approval that a result needs, and says whether to try again."""
        if not result.error.approval_id or self._approve is None:
            return False
        waiting = self._connection.ask(
            "ListApprovals", pb.ListApprovalsRequest(), pb.ListApprovalsResponse
        )
        for approval in waiting.approvals:
            if approval.id == result.error.approval_id:
                self._settle(approval.id, consult(self._approve, approval))
        return True


def _rewinding(file: IO[bytes]) -> Callable[[], Data]:
    start = file.tell()

    def content() -> IO[bytes]:
        file.seek(start)
        return file

    return content
