id=$(job --wrap 'touch ready; sleep 600'); await '[ -e ready ]'; scancel $id; ended $id
sacct -XnP -j $id -o State

#slurm> CANCELLED by 0
#gridden> CANCELLED
