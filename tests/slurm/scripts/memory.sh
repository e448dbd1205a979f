script <<< 'show MEM_PER_NODE'
for mem in 300 2g 1GB 1500K; do run --mem=$mem job.sh; done
code sbatch --mem=1.5G job.sh
code sbatch --mem=1GiB job.sh
code sbatch --mem=1 --mem-per-cpu=1 job.sh
code sbatch --mem=1T job.sh

#> MEM_PER_NODE=300
#> COMPLETED|0:0
#> MEM_PER_NODE=2048
#> COMPLETED|0:0
#> MEM_PER_NODE=1024
#> COMPLETED|0:0
#> MEM_PER_NODE=2
#> COMPLETED|0:0
#> exit 255
#> exit 255
#> exit 1
#> exit 1
