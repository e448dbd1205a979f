code sbatch -p gpu --wrap true

#slurm> exit 1
#gridden> exit 0
