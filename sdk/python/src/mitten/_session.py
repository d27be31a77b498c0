"""A session: calls, replies and history."""

import codecs
import contextlib
import contextvars
import json
from collections.abc import Generator, Iterable, Iterator, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from ._approval import Answer, Approver, consult
from ._connection import Connection, ignoring
from ._exec import Programs
from ._files import Files
from ._local import StrPath
from ._types import (
    Checkpoint,
    Diff,
    Event,
    Format,
    HistoryEntry,
    Messages,
    MittenError,
    Output,
    Progress,
    Result,
    Seconds,
    Tool,
)
from ._wire import (
    checkpoint_from,
    dump_arguments,
    dump_checkpoint,
    dump_messages,
    dump_paths,
    dump_reply,
    dump_ttl,
    entry_from,
    expiry_of,
    put_back,
    result_from,
    set_aside,
)
from .v1 import mitten_pb2 as pb

if TYPE_CHECKING:
    from typing_extensions import Self

News = TypeVar("News", pb.StreamCallResponse, pb.DispatchResponse)


class Session(Programs, Files):
    """One agent's work in one workspace. Threads may share it.

    Get one from `Client.session` or `Client.attach`.
    """

    def __init__(
        self,
        connection: Connection,
        session: pb.Session,
        approve: Approver | None,
        approver_token: str | None,
        owned: bool,
    ) -> None:
        self.id: str = session.id
        self.name: str = session.name
        self.labels: dict[str, str] = dict(session.labels)
        self._update(session)
        self._connection = connection
        self._approve = approve
        self._approver_token = approver_token
        self._owned = owned

    def _update(self, session: pb.Session) -> None:
        self.workspace: str = session.workspace
        """Where commands see the workspace."""
        self.image: str = session.image
        """Empty on the host's system."""
        self.expires: datetime | None = expiry_of(session)
        """When the server closes it, as of this object's last request about that."""

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        if self._owned:
            # A server that is gone must not hide the exception that is on its way.
            with ignoring("unavailable", "deadline_exceeded"):
                self.close()

    def close(self) -> None:
        """Ends all that runs in the session, and removes a workspace made for it."""
        if not self._connection.closed:
            request = pb.CloseSessionRequest(session=self.id)
            with ignoring("not_found"):
                self._connection.ask("CloseSession", request, pb.CloseSessionResponse)

    def renew(self, ttl: Seconds | None) -> None:
        """Has the server close the session `ttl` from now, or with None never."""
        request = pb.RenewSessionRequest(session=self.id, ttl=dump_ttl(ttl))
        reply = self._connection.ask("RenewSession", request, pb.RenewSessionResponse)
        self._update(reply.session)

    def checkpoint(self, name: str | None = None) -> Checkpoint:
        """Keeps the session's files, but not its processes. That outlasts the session.

        It needs a workspace that the server made.
        """
        request = pb.CreateCheckpointRequest(session=self.id, name=name)
        reply = self._connection.ask_once(
            "CreateCheckpoint", request, pb.CreateCheckpointResponse
        )
        return checkpoint_from(reply.checkpoint)

    def restore(self, checkpoint: Checkpoint | str) -> None:
        """Ends the session's processes, and replaces its files with a checkpoint's."""
        request = pb.RestoreSessionRequest(
            session=self.id, checkpoint=dump_checkpoint(checkpoint)
        )
        reply = self._connection.ask_once(
            "RestoreSession", request, pb.RestoreSessionResponse
        )
        self._update(reply.session)

    def fork(
        self,
        *,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        ttl: Seconds | None = None,
    ) -> "Session":
        """Makes a session with this one's files and settings, but no processes.

        `labels` add to this one's. With no `ttl`, it expires when this one would.
        """
        request = pb.ForkSessionRequest(
            session=self.id, name=name, labels=labels, ttl=dump_ttl(ttl)
        )
        connection = self._connection
        made = connection.make_session("ForkSession", request, pb.ForkSessionResponse)
        return Session(connection, made, self._approve, self._approver_token, True)

    def tools(
        self,
        format: Format,
        *,
        only: Iterable[str] = (),
        limit: int = 0,
        vendor_tools: bool = False,
    ) -> list[Any]:
        """Returns the available tools, as the vendor's SDK takes them.

        `only` holds names and globs, and `limit` replaces the cap of 128.
        `vendor_tools` declares the vendor's own shell and editor in place of Mitten's.
        """
        if not format:
            raise ValueError(
                "name a format: openai, responses, anthropic, gemini or interactions"
            )
        patterns = [only] if isinstance(only, str) else only
        request = pb.ListToolsRequest(
            session=self.id,
            format=format,
            patterns=patterns,
            max=limit,
            vendor_tools=vendor_tools,
        )
        reply = self._connection.ask("ListTools", request, pb.ListToolsResponse)
        return list(json.loads(reply.definitions_json))

    def list_tools(self) -> list[Tool]:
        """Describes every tool, unavailable ones too."""
        request = pb.ListToolsRequest(session=self.id)
        reply = self._connection.ask("ListTools", request, pb.ListToolsResponse)
        return [
            Tool(
                name=t.name,
                advertised_name=t.advertised_name,
                description=t.description,
                parameters=json.loads(t.parameters_json),
                read_only=t.read_only,
                unavailable=t.unavailable,
            )
            for t in reply.tools
        ]

    def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
    ) -> Result:
        """Runs a tool. Its failure is a result, and only the request's is raised."""
        request = self._request(tool, arguments)
        if self._approve is None:
            # Unlike a stream, this does not carry all that a command prints.
            with self._stopping(request.id):
                reply = self._connection.ask(
                    "CallTool", request, pb.CallToolResponse, timeout=timeout
                )
            return result_from(reply.result)
        (last,) = (n for n in self._call(request, timeout) if n.HasField("result"))
        return result_from(last.result)

    def stream(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
    ) -> Generator[Event, None, None]:
        """Runs a tool, and yields its output and progress, then its result.

        Closing the generator stops the call.
        """
        names: tuple[Literal["stdout", "stderr"], ...] = ("stdout", "stderr")
        decoders = {n: codecs.getincrementaldecoder("utf-8")("replace") for n in names}
        request = self._request(tool, arguments)
        with contextlib.closing(self._call(request, timeout)) as stream:
            for news in stream:
                last = news.HasField("result")
                for name, decoder in decoders.items():
                    data = getattr(news, name)
                    if (text := decoder.decode(data, final=last)) or data:
                        yield Output(name, text, data)
                if news.HasField("progress"):
                    p = news.progress
                    yield Progress(p.done, p.total, p.message)
                elif last:
                    yield result_from(news.result)

    def dispatch(
        self,
        reply: object,
        format: Format | None = None,
        *,
        timeout: float | None = None,
    ) -> Messages:
        """Runs the calls in a model's reply, and returns the messages that answer it.

        `reply` is a response or its message, as the vendor's object, a dict or
        JSON text. The list is empty when it holds no call.
        """
        request = pb.DispatchRequest(
            session=self.id,
            format=format,
            reply_json=dump_reply(reply),
            id=(id := self._connection.new_id()),
            wait_for_approval=self._approve is not None,
            detach=bool(id),
        )
        stream = self._connection.stream(
            "Dispatch", request, pb.DispatchResponse, timeout=timeout
        )
        (news,) = self._follow(request.id, stream, "done")
        results = [result_from(result) for result in news.done.results]
        return Messages(json.loads(news.done.messages_json), news.done.format, results)

    def repair_history(self, history: Iterable[object], format: Format) -> list[Any]:
        """Returns a history in which each call has one result, as plain dicts."""
        kept: dict[str, str] = {}
        light = set_aside(json.loads(dump_messages(list(history))), kept)
        request = pb.RepairHistoryRequest(
            format=format, history_json=dump_messages(light)
        )
        reply = self._connection.ask("RepairHistory", request, pb.RepairHistoryResponse)
        return list(put_back(json.loads(reply.history_json), kept))

    def history(self, *, limit: int = 100) -> list[HistoryEntry]:
        """Lists the user's calls that changed the workspace, newest first.

        `limit` is at most 1000.
        """
        request = pb.ListHistoryRequest(session=self.id, limit=limit)
        reply = self._connection.ask("ListHistory", request, pb.ListHistoryResponse)
        return [entry_from(entry) for entry in reply.entries]

    def diff(
        self,
        id: str | None = None,
        *,
        since: str | None = None,
        paths: StrPath | Iterable[StrPath] = (),
    ) -> Diff:
        """Shows what one call changed, or all `since` one. The default is the newest."""
        request = pb.GetDiffRequest(
            session=self.id, id=id, since=since, paths=dump_paths(paths)
        )
        reply = self._connection.ask("GetDiff", request, pb.GetDiffResponse)
        diff = Diff(reply.diff)
        diff.truncated = reply.truncated
        return diff

    def undo(
        self,
        id: str | None = None,
        *,
        since: str | None = None,
        paths: StrPath | Iterable[StrPath] = (),
        dry_run: bool = False,
        force: bool = False,
    ) -> Result:
        """Takes calls back, all or nothing. A conflict is a result that is not `ok`.

        The default is the newest that is neither undone nor an undo. `force` replaces
        files that have changed since, and needs an approver's token.
        """
        request = pb.UndoRequest(
            session=self.id,
            id=id,
            since=since,
            paths=dump_paths(paths),
            dry_run=dry_run,
            force=force,
            request_id=self._connection.new_id(),
        )
        reply = self._connection.ask(
            "Undo", request, pb.UndoResponse, token=self._approver_token
        )
        return result_from(reply.result)

    def _request(
        self, tool: str, arguments: Mapping[str, Any] | None
    ) -> pb.CallToolRequest:
        return pb.CallToolRequest(
            session=self.id,
            tool=tool,
            arguments_json=dump_arguments({} if arguments is None else arguments),
            id=(id := self._connection.new_id()),
            wait_for_approval=self._approve is not None,
            detach=bool(id),
        )

    def _call(
        self, call: pb.CallToolRequest, timeout: float | None
    ) -> Generator[pb.StreamCallResponse, None, None]:
        request = pb.StreamCallRequest(call=call)
        stream = self._connection.stream(
            "StreamCall", request, pb.StreamCallResponse, timeout=timeout
        )
        return self._follow(call.id, stream, "result")

    def _follow(
        self, id: str, stream: Generator[News, None, None], last: str
    ) -> Generator[News, None, None]:
        """Yields a stream up to its last event, and settles the approvals in it."""
        answers: dict[str, Answer] = {}  # a request comes again after a reconnect
        with self._stopping(id), contextlib.closing(stream):
            for news in stream:
                event = news.WhichOneof("event")
                if event == last:
                    break
                if event != "approval":
                    yield news
                elif self._approve is not None:
                    if news.approval.id not in answers:
                        answers[news.approval.id] = consult(
                            self._approve, news.approval
                        )
                    self._settle(news.approval.id, answers[news.approval.id])
            else:
                raise MittenError("internal", "the stream ended without a result")
        yield news

    @contextlib.contextmanager
    def _stopping(self, id: str) -> Iterator[None]:
        """Stops a call that is given up, since one with an id outlives its request."""
        try:
            yield
        except BaseException:
            if not id:
                raise
            request = pb.CancelCallRequest(session=self.id, id=id)

            def attempt() -> pb.CancelCallResponse:
                (reply,) = self._connection.once(
                    "CancelCall", request, pb.CancelCallResponse, timeout=5
                )
                return reply

            # In an empty context, the caller's cancellation does not cancel this too.
            with contextlib.suppress(MittenError):
                contextvars.Context().run(self._connection.patiently, attempt)
            raise
