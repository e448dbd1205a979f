script <<'E'
#SBATCH -N1 -n2 --gres=gpu:2 --mem=100
for step in a b; do
    srun -n1 --exact --mem=10 --gres=gpu:1 bash -c "touch $step; await '[ -e a -a -e b ]'; echo \$CUDA_VISIBLE_DEVICES" &
done | sort
E
run job.sh

#> 0
#> 1
#> COMPLETED|0:0
