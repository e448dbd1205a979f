"""Which of a node's cards each task of a step sees."""

import re
from collections.abc import Callable, Sequence

from gridden_slurm.arguments import Given
from gridden_slurm.errors import Failure, insist

Binding = Callable[
    [Sequence[int], int], Sequence[int]
]  # from the step's cards on a node, and a task's rank there


def of_step(options: Given) -> Binding | None:
    """None if each sees all. Cards are not told apart by how close they are to a core."""
    implied = {"gpus-per-task": "per_task", "ntasks-per-gpu": "single"}
    default = next(
        (f"{way}:{options[it].rpartition(':')[2]}" for it, way in implied.items() if it in options), "none"
    )
    text = options.get("gpu-bind", "").lower().replace("verbose", "").strip(",") or default
    if text in ("none", "closest"):
        return None
    match = re.fullmatch(r"(per_task|single|map_gpu):([0-9]{1,4}(?:,[0-9]{1,4})*)", text)
    if not match:
        raise Failure(
            f"gridden cannot honour --gpu-bind={text[:50]}; it has none, closest, single, per_task and map_gpu"
        )
    numbers = list(map(int, match[2].split(",")))
    each = numbers[0]

    def bind(cards: Sequence[int], task: int) -> Sequence[int]:
        if match[1] == "map_gpu":
            insist(
                max(numbers) < len(cards), f"--gpu-bind={text[:50]} names a card that the step does not have"
            )
            return [cards[numbers[task % len(numbers)]]]
        places = range(task * each, (task + 1) * each) if match[1] == "per_task" else [task // max(each, 1)]
        return sorted({cards[place % len(cards)] for place in places}) if cards else []

    return bind
