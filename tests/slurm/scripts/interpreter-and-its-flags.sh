printf '#!/bin/bash -e\necho before\nfalse\necho after\n' > job.sh; run job.sh
printf '#!/usr/bin/env perl\n#SBATCH -J in-perl\nprint "$ENV{SLURM_JOB_NAME}\\n"' > job.pl; run job.pl

#> before
#> FAILED|1:0
#> in-perl
#> COMPLETED|0:0
