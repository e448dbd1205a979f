id=$(job -N3 --wrap true); echo "exit $?"; [ -z "$id" ] || scancel $id

#slurm> exit 0
#gridden> exit 1
