printf '#!/bin/sh\n#SBATCH -o out\necho it ran\n' > text
id=$(job < text); ended $id; cat out; rm out; state $id JobName
id=$(cat text | job /dev/stdin); ended $id; cat out; state $id JobName

#> it ran
#> sbatch
#> it ran
#> stdin
