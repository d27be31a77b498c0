"""The client: a connection to one server."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from ._approval import Approver
from ._connection import Connection, clean_token
from ._local import LocalServer, StrPath
from ._session import Session
from ._types import Checkpoint, MittenError, Role, Seconds, Token
from ._wire import (
    checkpoint_from,
    dump_arguments,
    dump_checkpoint,
    dump_ttl,
    token_from,
)
from .v1 import mitten_pb2 as pb

if TYPE_CHECKING:
    from typing_extensions import Self


class Client:
    """A connection to `mitten serve`. Threads may share it.

    `url` is https://HOST:PORT, http://HOST:PORT or unix:///PATH. `approver_token`
    settles approvals, where `token` may not. `ca` is a PEM file to trust. After a
    lost connection, a request is sent again for up to `reconnect` seconds.
    """

    def __init__(
        self,
        url: str,
        token: str,
        *,
        approver_token: str | None = None,
        ca: StrPath | None = None,
        reconnect: float = 20,
    ) -> None:
        self._approver_token = clean_token(approver_token) if approver_token else None
        roots = None if ca is None else Path(ca).read_bytes()
        self._connection = Connection(url, token, roots, reconnect)

    @classmethod
    def local(
        cls,
        workspace: StrPath | None = None,
        *,
        config: StrPath | None = None,
        state: StrPath | None = None,
        binary: StrPath | None = None,
    ) -> "Client":
        """Starts a private server, which ends with the client or this process.

        Its sessions work in `workspace`, by default the current folder.
        """
        server = LocalServer(binary, workspace=workspace, config=config, state=state)
        return cls._of(server)

    @classmethod
    def _of(cls, server: LocalServer) -> "Client":
        client = cls(
            server.address,
            server.agent_token,
            approver_token=server.approver_token,
            reconnect=0,
        )
        client._connection.server = server
        return client

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connection, and stops a private server."""
        self._connection.close()

    def session(
        self,
        *,
        approve: Approver | None = None,
        name: str | None = None,
        folder: StrPath | None = None,
        policy: Mapping[str, Any] | None = None,
        read_only: bool = False,
        image: str | None = None,
        checkpoint: Checkpoint | str | None = None,
        workdir: str | None = None,
        env: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | None = None,
        ttl: Seconds | None = None,
    ) -> Session:
        """Makes a session, which the end of a `with` block closes.

        `approve` is asked about each call that needs approval. `folder` is one on
        the server that its config allows. `policy` may only narrow the server's.

        With `image` or `checkpoint` and no `folder`, the session has a workspace of
        its own, at `workdir`. `env` holds variables for every command. After `ttl`
        the server closes the session, which deletes such a workspace.
        """
        self._check(approve)
        request = pb.CreateSessionRequest(
            name=name,
            folder=None if folder is None else os.fspath(folder),
            read_only=read_only,
            image=self._locate(image),
            checkpoint=None if checkpoint is None else dump_checkpoint(checkpoint),
            workdir=workdir,
            env=env,
            labels=labels,
            ttl=dump_ttl(ttl),
        )
        if policy:
            request.policy.update(json.loads(dump_arguments(policy)))
        made = self._connection.make_session(
            "CreateSession", request, pb.CreateSessionResponse
        )
        return Session(self._connection, made, approve, self._approver_token, True)

    def attach(self, session: str, *, approve: Approver | None = None) -> Session:
        """Joins a session by its id or name. A `with` block leaves it open."""
        self._check(approve)
        found = self._connection.find_session(session)
        return Session(self._connection, found, approve, self._approver_token, False)

    def sessions(self, *, labels: Mapping[str, str] | None = None) -> list[Session]:
        """Joins each open session of this user that has all of `labels`."""
        ask = self._connection.ask
        user = ask("GetIdentity", pb.GetIdentityRequest(), pb.GetIdentityResponse).user
        request = pb.ListSessionsRequest(labels=labels)
        reply = ask("ListSessions", request, pb.ListSessionsResponse)
        return [
            Session(self._connection, found, None, None, False)
            for found in reply.sessions
            if found.user == user  # an admin is told of everyone's
        ]

    def checkpoints(self) -> list[Checkpoint]:
        """Lists this user's checkpoints, oldest first."""
        reply = self._connection.ask(
            "ListCheckpoints", pb.ListCheckpointsRequest(), pb.ListCheckpointsResponse
        )
        return [checkpoint_from(found) for found in reply.checkpoints]

    def delete_checkpoint(self, checkpoint: Checkpoint | str) -> None:
        """Deletes a checkpoint. Sessions that started from it go on."""
        request = pb.DeleteCheckpointRequest(checkpoint=dump_checkpoint(checkpoint))
        self._connection.ask_once(
            "DeleteCheckpoint", request, pb.DeleteCheckpointResponse
        )

    def export_checkpoint(
        self, checkpoint: Checkpoint | str, to: StrPath | IO[bytes]
    ) -> None:
        """Writes a checkpoint as one file. At a path, it appears whole or not at all."""
        if isinstance(to, str | os.PathLike):
            with tempfile.TemporaryDirectory(dir=Path(to).parent) as folder:
                draft = Path(folder, "draft")
                with draft.open("wb") as file:
                    self.export_checkpoint(checkpoint, file)
                draft.replace(to)
            return
        request = pb.ExportCheckpointRequest(checkpoint=dump_checkpoint(checkpoint))
        connection, write = self._connection, to.write

        def attempt() -> pb.ExportCheckpointRequest:
            reply = pb.ExportCheckpointResponse
            for piece in connection.once("ExportCheckpoint", request, reply):
                write(piece.data)
            return request

        connection.wait_for_server()
        connection.patiently(attempt)

    def import_checkpoint(
        self, source: StrPath | IO[bytes], *, name: str | None = None
    ) -> Checkpoint:
        """Keeps the checkpoint in an exported file, as this user's."""
        if isinstance(source, str | os.PathLike):
            with Path(source).open("rb") as file:
                return self.import_checkpoint(file, name=name)
        read = source.read
        failures: list[Exception] = []  # gRPC would only log one

        def chunks() -> Iterator[pb.ImportCheckpointRequest]:
            yield pb.ImportCheckpointRequest(name=name)
            try:
                while data := read(1 << 20):
                    yield pb.ImportCheckpointRequest(data=data)
            except Exception as error:
                failures.append(error)
                raise

        self._connection.wait_for_server()
        try:
            (reply,) = self._connection.once(
                "ImportCheckpoint", chunks(), pb.ImportCheckpointResponse
            )
        except MittenError:
            if failures:
                raise failures[0] from None
            raise
        return checkpoint_from(reply.checkpoint)

    def create_token(
        self, user: str, role: Role = "agent", *, ttl: Seconds | None = None
    ) -> Token:
        """Makes a token, whose `secret` is not shown again. It needs an admin's."""
        request = pb.CreateTokenRequest(user=user, role=role, ttl=dump_ttl(ttl))
        made = self._connection.ask_once("CreateToken", request, pb.CreateTokenResponse)
        return token_from(made.token, made.secret)

    def tokens(self) -> list[Token]:
        """Lists every user's tokens, oldest first. It needs an admin's."""
        request = pb.ListTokensRequest()
        reply = self._connection.ask("ListTokens", request, pb.ListTokensResponse)
        return [token_from(token) for token in reply.tokens]

    def revoke_token(self, token: Token | str) -> None:
        """Ends a token, given whole or by its id. It needs an admin's."""
        request = pb.RevokeTokenRequest(
            id=token.id if isinstance(token, Token) else token
        )
        self._connection.ask("RevokeToken", request, pb.RevokeTokenResponse)

    def _locate(self, image: str | None) -> str | None:
        """Starts a private server's image files at this process's current folder."""
        if image == "":
            raise ValueError("image is empty: name one, or pass None")
        kind, _, path = (image or "").partition(":")
        if self._connection.server and path and kind in ("oci", "docker-archive"):
            return f"{kind}:{Path(path).expanduser().absolute()}"
        return image

    def _check(self, approve: Approver | None) -> None:
        """Refuses now a callback whose answers the server would refuse later."""
        if approve is None:
            return
        if not callable(approve):
            raise TypeError("approve must be a function of the request")
        identity = self._connection.ask(
            "GetIdentity",
            pb.GetIdentityRequest(),
            pb.GetIdentityResponse,
            token=self._approver_token,
        )
        if identity.role == "agent":
            raise MittenError(
                "permission_denied",
                "approve= needs an approver's token: give Client an approver_token,"
                " from mitten token create --role approver",
            )
        if identity.role == "approver" and self._approver_token:
            user = self._connection.ask(
                "GetIdentity", pb.GetIdentityRequest(), pb.GetIdentityResponse
            ).user
            if user != identity.user:
                raise MittenError(
                    "permission_denied",
                    f"approver_token is {identity.user}'s, and cannot answer for {user}:"
                    f" use one from mitten token create --user {user} --role approver",
                )
