#!/bin/bash
# sbatch one_node.sbatch IMAGE OUT.ome.zarr [options]
# dgmm sizes itself to the allocation. After the wall time, submit the same line again.
#SBATCH --job-name=dgmm
#SBATCH --cpus-per-task=2
#SBATCH --mem=2G
#SBATCH --time=02:00:00
image=$1 output=$2
shift 2
exec dgmm segment "$image" -o "$output" "$@"
