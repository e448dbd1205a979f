"""Runs one command. Only that command's module is imported, to keep the start quick."""

import gc
import os
import sys
from typing import NoReturn


def main(arguments: list[str] | None = None) -> NoReturn:
    """The first argument names the command."""
    gc.disable()  # until the imports are done, which leave no garbage
    import signal

    from gridden import GriddenError, stdio
    from gridden_slurm.errors import Failure

    name, *words = arguments or sys.argv[1:]
    try:
        run = __import__(f"gridden_slurm.commands.{name}", fromlist=["run"]).run
        gc.set_threshold(100_000)
        gc.freeze()
        gc.enable()
        code = run(words)
    except (Failure, GriddenError) as error:
        stdio.say(f"{name}: error: {error}")
        code = error.code if isinstance(error, Failure) else 1
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    except SystemExit as exit_:
        code = exit_.code
    except BrokenPipeError:
        code = 128 + signal.SIGPIPE
    except OSError as error:
        stdio.say(f"{name}: error: {error}")
        code = 1
    os._exit(code if isinstance(code, int) else 0)  # an orderly shutdown would take a tenth of the time
