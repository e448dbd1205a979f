script <<< 'show GPUS GPUS_ON_NODE; srun bash -c "echo \$SLURM_PROCID: \$CUDA_VISIBLE_DEVICES" | sort'
run -N2 --gres=gpu:2 job.sh
run --gpus=2 -N1 job.sh
run -N1 -n2 --gpus-per-task=1 job.sh
code sbatch --gres=gpu:3 job.sh

#> GPUS=unset GPUS_ON_NODE=2
#> 0: 0,1
#> 1: 0,1
#> COMPLETED|0:0
#> GPUS=2 GPUS_ON_NODE=2
#> 0: 0,1
#> COMPLETED|0:0
#> GPUS=unset GPUS_ON_NODE=2
#> 0: 0
#> 1: 1
#> COMPLETED|0:0
#> exit 1
