import pytest
from e2b import AuthenticationException, Sandbox


def test_a_sandbox_runs_until_it_is_killed():
    sandbox = Sandbox.create()
    assert sandbox.is_running()
    assert sandbox.kill()
    assert not sandbox.is_running()
    assert not sandbox.kill()


def test_a_bad_key_is_refused():
    with pytest.raises(AuthenticationException, match="not known"):
        Sandbox.create(api_key="mitten_wrong")
