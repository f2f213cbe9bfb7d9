#!/bin/bash
# sbatch --array=0-499 array.sbatch model.json incoming/*.svs
# Each task of the array labels one of the images.
#SBATCH --job-name=dgmm
#SBATCH --cpus-per-task=2
#SBATCH --mem=2G
#SBATCH --time=00:30:00
model=$1
shift
images=("$@")
image=${images[$SLURM_ARRAY_TASK_ID]}
exec dgmm apply "$model" "$image" -o "results/$(basename "${image%.*}").ome.zarr"
