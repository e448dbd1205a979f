scontrol show hostnames 'a[08-10],b,r[1-2]n[3,5]'
scontrol show hostname n1
scontrol show hostlist n1,n2,n4,a08,a09,b

#> a08
#> a09
#> a10
#> b
#> r1n3
#> r1n5
#> r2n3
#> r2n5
#> n1
#> n[1-2,4],a[08-09],b
