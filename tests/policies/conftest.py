import pytest

from tests.policies.stand_in import KEY, new_stand_in
from tests.support import serving


@pytest.fixture
def server(monkeypatch):
    handler = new_stand_in()
    with serving(handler) as handler.url:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{handler.url}/v1/")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield handler


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("taskperturb_envs.policies.models.servers.server._BACKOFF", lambda state: 0)
