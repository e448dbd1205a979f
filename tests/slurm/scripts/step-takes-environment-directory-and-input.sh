script <<'E'
#SBATCH -N2
mkdir inner; cd inner; export NEW=new PORT=1; unset GONE
echo line | srun -l bash -c 'echo ${PWD##*/} $NEW $PORT ${GONE-gone} $(cat)' | sort
echo line | srun --input none cat
echo 'echo from standard input' | srun -N1 -n1 sh -s
printf '#!/bin/sh\necho found here\n' > program; chmod +x program; srun -N1 -n1 program
E
GONE=1 run job.sh

#> 0: inner new 1 gone line
#> 1: inner new 1 gone line
#> from standard input
#> found here
#> COMPLETED|0:0
