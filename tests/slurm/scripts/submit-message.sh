# Scripts take the id from the fourth word, also with 2>&1.
sbatch --wrap true 2>&1 | sed 's/[0-9]\+/ID/'
sbatch --parsable --wrap true 2>&1 | sed 's/[0-9]\+/ID/'

#> Submitted batch job ID
#> ID
