from contextlib import closing

import pytest

from tests.harness import REPO, Cluster

ALGORITHMS = ["lachesis", "clotho", REPO / "examples" / "algorithms" / "first_fit.py"]


@pytest.fixture(scope="module", params=ALGORITHMS, ids=["lachesis", "clotho", "example"])
def lab(request, tmp_path_factory):
    """Two machines of two cores and two cards, under each algorithm."""
    with closing(Cluster(tmp_path_factory.mktemp("lab"))) as made:
        yield made.start_master("--algorithm", request.param).add_agents(2, "--resource", "GPU:2")
        assert made.client.status().notice == ""
