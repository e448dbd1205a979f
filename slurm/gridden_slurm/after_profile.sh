# Puts Slurm's commands back on the PATH of a script that has read a login's profile, and steps aside.
[[ $PATH == "$GRIDDEN_SLURM":* ]] || PATH=$GRIDDEN_SLURM:$PATH
BASH_ENV=$_own_bash_env
unset _own_bash_env
if [[ $BASH_ENV ]]; then . "$BASH_ENV"; else unset BASH_ENV; fi
