"""Runs one command. Only that command's module is imported, to keep the start quick."""

import gc
import sys
from importlib import import_module
from typing import NoReturn


def main(arguments: list[str] | None = None) -> NoReturn:
    """The first argument names the command."""
    gc.disable()  # until the imports are done, which leave no garbage
    from gridden import stdio
    from gridden.stdio import interrupts
    from gridden_slurm.errors import Failure

    name, *words = arguments or sys.argv[1:]

    def work() -> object:
        command = import_module(f"gridden_slurm.commands.{name}")
        gc.set_threshold(100_000)
        gc.freeze()
        gc.enable()
        try:
            return command.run(words)
        except Failure as failure:
            return complain(failure)

    def complain(error: Exception) -> int:
        stdio.say(f"{name}: error: {error}")
        return error.code if isinstance(error, Failure) else 1

    interrupts.exit_after(work, complain)
