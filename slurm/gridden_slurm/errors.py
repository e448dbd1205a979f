"""Why a command gives up. Where Slurm has words for the same cause, the message begins with them."""

USAGE = 255  # the exit code of sbatch, srun and salloc for a bad option


class Failure(Exception):
    def __init__(self, message: str, code: int = 1) -> None:
        super().__init__(message)
        self.code = code


def insist(condition: object, message: str, code: int = 1) -> None:
    if not condition:
        raise Failure(message, code)
