import pytest

from gridden import NotFound
from gridden_core import indexes
from tests.harness import wait_until


def test_an_array_has_a_line_for_each_started_task_and_its_numbers_are_never_given_again(cluster):
    client = cluster.client
    job = client.submit(
        shell='[ "$GRIDDEN_INDEX" = 5 ] || sleep 600', array="5-9", max_running=1, numbered=True
    )
    wait_until(lambda: [it.tasks for it in client.entries() if it.state == "running"] == [[(6, 6, 1)]])
    job.stop(tasks=8)
    wait_until(lambda: job.info().counts["stopped"])  # it may have been queued at the runner
    listed = [
        (index, it.state, it.cause)
        for it in client.entries(ended_since=0)
        for index in indexes.walk(it.tasks)
    ]
    assert sorted(listed) == [
        (5, "success", ""),
        (6, "running", ""),
        (7, "waiting", "max_running"),
        (8, "stopped", "user"),
        (9, "waiting", "max_running"),
    ]
    assert [it.tasks for it in client.entries([job.number + 2])] == [[(6, 6, 1)]]
    with pytest.raises(NotFound, match=f"number of task 6 of {job.id}"):
        client.job(job.number + 2).info()
    cluster.restart("master")
    assert client.submit(["true"], labels={"a": "b"}).number == job.number + 5
    assert cluster.json("job", cluster.run("submit", "--label", "a=b,c", "true").stdout.strip())[
        "labels"
    ] == {"a": "b,c"}
