script <<'E'
echo "first: $# arguments, [$1] [$2] [$3]"
[ "$0" != job.sh ] && head -1 "$0"
E
id=$(job -H -o out job.sh 'a b' --time=x ''); echo 'echo second' > job.sh
scontrol release $id; ended $id; cat out

#> first: 3 arguments, [a b] [--time=x] []
#> #!/bin/bash
