sinfo -o %P; sinfo -h -o '%R %a %l %D %N %c %m'; sinfo -N -o '%N %.6P %c'; sinfo | head -1
scontrol show config | grep MinJobAge; scontrol show partition | grep -oE '(PartitionName|Default|TotalCPUs)=\S*'

#> PARTITION
#> main*
#> main up infinite 2 node[1-2] 8 8000
#> NODELIST PARTIT CPUS
#> node1  main* 8
#> node2  main* 8
#> PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST
#> MinJobAge               = 300 sec
#> PartitionName=main
#> Default=YES
#> TotalCPUs=16
