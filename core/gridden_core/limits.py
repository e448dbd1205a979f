"""Sizes past which input is refused. docs/guarantees.md lists them for users."""

MIB = 1024 * 1024

MESSAGE_BYTES = 256 * MIB
INPUT_FILE_BYTES = 200 * MIB  # --each-line files and data placements
JOB_FILE_BYTES = MIB
STORED_INPUT_BYTES = 16 * MIB  # standard input that is kept with its job
SCRIPT_BYTES = 4 * MIB  # that is kept with its job
LABELS_BYTES = 10_000  # of one job, together
NUMBERED_SPAN = 4_000_001  # from the first index to the last, of an array whose tasks have job numbers
COMMAND_BYTES = 2 * MIB  # arguments and environment together; Linux's usual ARG_MAX
VALUE_BYTES = 100_000  # one line or info value; Linux refuses a variable of 128 KiB
ARRAY_TASKS = 10_000_000
GANG_TASKS = 100_000
JOB_PARTS = 1_000
TASK_RESOURCES = 1_024
MACHINE_RESOURCES = 70_000  # every port, and then some
JOBS_PER_SUBMIT = 1_000
LINES_BYTES = MIB  # of an array's lines in one message, roughly
PAGE_ROWS = 10_000
OUTPUT_BYTES = 1024 * MIB  # each stream of each task, unless the agent is told otherwise
OUTPUT_CHUNK_BYTES = MIB
LAST_LINES, LAST_BYTES = 20, 2000  # of each stream, kept with the result of a failure
INPUT_CHUNK_BYTES = MIB
STEPS = 1024  # that run at once in one task
ATTEMPTS_LISTED = 100  # of one task: its latest
ALGORITHM_ANSWER_BYTES = 64 * MIB
