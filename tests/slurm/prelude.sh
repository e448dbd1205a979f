# What every script in scripts/ may call.

# Submit, and print the id.
job() { sbatch --parsable "$@"; }

# Each row of a job in the accounts, but for its steps.
state() { sacct -XnP -j "$1" -o "${2:-State,ExitCode}" | sed 's/ by [0-9]*//'; }

# Wait until a command succeeds.
await() { until eval "$1"; do sleep 0.2; done; }

# Wait until a job has left the queue, and the accounts have all of it. At first Slurm's call it "allocation".
ended() { await "has_ended $1"; }
has_ended() {
    local rows
    [ -z "$(squeue -h -j "$1" 2>/dev/null)" ] && rows=$(state "$1" State,JobName) && [ "$rows" ] &&
        ! grep -qE 'PENDING|RUNNING|REQUEUED|allocation' <<< "$rows"
}

# Submit, wait, and print the output and the outcome. The job's id is left in $id.
run() { id=$(job -o run.out "$@") && ended "$id" && cat run.out && state "$id"; }

# Print the exit code of a command, and nothing else.
code() { "$@" >/dev/null 2>&1; echo "exit $?"; }

# In a job: print these variables, which are named without their SLURM_.
show() {
    local name full line=
    for name; do full=SLURM_$name; line+=" $name=${!full-unset}"; done
    echo "${line# }"
}
export -f show await

# Write job.sh, with a first line for bash.
script() { { echo '#!/bin/bash'; cat; } > job.sh; }
