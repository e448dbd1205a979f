printf '#!/bin/bash -l\nshopt -q login_shell && srun echo a step "${BASH_ENV-with no start-up file}"\n' > job.sh
run job.sh

#> a step with no start-up file
#> COMPLETED|0:0
