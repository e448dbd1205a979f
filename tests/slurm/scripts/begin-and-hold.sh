id=$(job --begin=now+1hour --wrap true); await "squeue -h -j $id -o '%t %R' | grep Begin"; scancel $id
id=$(job -b now+1hour -t 5 --wrap true); scontrol hold $id; scontrol update JobId=$id TimeLimit=20
squeue -h -j $id -o '%t %l'; scancel $id

#> PD (BeginTime)
#> PD 20:00
