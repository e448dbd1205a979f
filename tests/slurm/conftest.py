from contextlib import closing

import pytest

from tests.slurm.cluster import SlurmCluster


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with closing(SlurmCluster(tmp_path_factory.mktemp("site"))) as made:
        yield made.start_all()
