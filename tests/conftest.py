import os
import tempfile
from contextlib import closing
from pathlib import Path

import hypothesis
import pytest

pytest.register_assert_rewrite("tests.harness")

from tests.harness import Cluster  # noqa: E402

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def bare(tmp_path):
    """Nothing is started yet."""
    with closing(Cluster(tmp_path)) as made:
        yield made


@pytest.fixture
def cluster(bare):
    """A master and node1, with two cores."""
    return bare.start_master().add_agents(1)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Three machines of two cores, for the tests of one file that leave it as they found it."""
    with closing(Cluster(tmp_path_factory.mktemp("shared"))) as made:
        yield made.start_master().add_agents(3, "--mem", "4G", "--resource", "GPU:2", "--envhard", "site=lab")


@pytest.fixture
def public():
    """A folder that other users can reach, unlike pytest's."""
    with tempfile.TemporaryDirectory() as path:
        os.chmod(path, 0o755)
        yield Path(path)
