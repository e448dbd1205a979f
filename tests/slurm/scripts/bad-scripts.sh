echo 'echo no first line' > plain; code sbatch plain
printf '#!/bin/bash\r\necho\r\n' > dos; code sbatch dos
code sbatch /dev/null
code sbatch no-such-file
code sbatch --wrap true argument

#> exit 1
#> exit 1
#> exit 1
#> exit 1
#> exit 1
