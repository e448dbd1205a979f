script <<< 'srun -l printenv CUDA_VISIBLE_DEVICES | sort'
run -N1 -n2 --gres=gpu:2 --gpu-bind=map_gpu:1,0 job.sh
run -N1 -n2 --gres=gpu:2 --gpu-bind=per_task:1 job.sh

#> 0: 1
#> 1: 0
#> COMPLETED|0:0
#> 0: 0
#> 1: 1
#> COMPLETED|0:0
