import pytest

from tests.master.offline import Offline


@pytest.fixture
def offline(tmp_path):
    """A master's model, store and handlers, with no process, socket or algorithm."""
    made = Offline.empty(tmp_path / "state.db")
    yield made
    made.store.close()
