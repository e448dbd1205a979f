id=$(job -o 'logs/%j/out' --wrap 'echo made'); ended $id
cat logs/$id/out; state $id State

#slurm> FAILED
#gridden> made
#gridden> COMPLETED
