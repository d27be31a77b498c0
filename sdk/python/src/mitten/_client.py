"""The client: a connection to one server."""

import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._approval import Approver
from ._connection import Connection, clean_token
from ._local import LocalServer, StrPath
from ._session import Session
from ._types import MittenError
from ._wire import dump_arguments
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
    ) -> Session:
        """Makes a session, which the end of a `with` block closes.

        `approve` is asked about each call that needs approval. `folder` is one on
        the server that its config allows. `policy` may only narrow the server's.
        """
        self._check(approve)
        request = pb.CreateSessionRequest(
            # A name tells whether an attempt whose reply was lost made the session.
            name=name or uuid.uuid4().hex,
            folder=None if folder is None else os.fspath(folder),
            read_only=read_only,
        )
        if policy:
            request.policy.update(json.loads(dump_arguments(policy)))
        try:
            made = self._connection.ask(
                "CreateSession", request, pb.CreateSessionResponse
            ).session
        except MittenError as error:
            if name or error.code != "already_exists":
                raise
            made = self._find(request.name)
        return Session(self._connection, made, approve, self._approver_token, True)

    def attach(self, session: str, *, approve: Approver | None = None) -> Session:
        """Joins a session by its id or name. A `with` block leaves it open."""
        self._check(approve)
        found = self._find(session)
        return Session(self._connection, found, approve, self._approver_token, False)

    def sessions(self) -> list[Session]:
        """Joins each open session of this user, as a crashed program leaves them."""
        ask = self._connection.ask
        user = ask("GetIdentity", pb.GetIdentityRequest(), pb.GetIdentityResponse).user
        reply = ask("ListSessions", pb.ListSessionsRequest(), pb.ListSessionsResponse)
        return [
            Session(self._connection, found, None, None, False)
            for found in reply.sessions
            if found.user == user  # an admin is told of everyone's
        ]

    def _find(self, session: str) -> pb.Session:
        request = pb.GetSessionRequest(session=session)
        reply = self._connection.ask("GetSession", request, pb.GetSessionResponse)
        return reply.session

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
