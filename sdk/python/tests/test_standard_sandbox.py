import os
import sys

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

from mitten import Client
from mitten.deepagents import MittenSandbox


class TestStandardSandbox(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, root):
        (root / "standard").mkdir()
        with pytest.MonkeyPatch.context() as patch:
            # The suite runs "python", which Debian does not have.
            patch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
            client = Client.local(root / "standard")
        with client, client.session() as session:
            yield MittenSandbox(session)
