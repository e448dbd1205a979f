bad=$(job -H --wrap false); id=$(job -d afterok:$bad --wrap true); scontrol release $bad
await "squeue -h -t all -j $id -o '%T %r' | grep NeverSatisfied"; scancel $id

#slurm> PENDING DependencyNeverSatisfied
#gridden> CANCELLED DependencyNeverSatisfied
