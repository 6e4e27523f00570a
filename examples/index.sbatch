#!/usr/bin/env bash
#SBATCH --job-name=shardflow
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=04:00:00
#
# Indexes a corpus as a job array, and then merges the parts. Submit both from one folder, outside
# the data, that every node shares:
#
#   job=$(sbatch --parsable --array=0-63 index.sbatch index /data/corpus | cut -d';' -f1)
#   sbatch --dependency=afterok:$job index.sbatch merge $job corpus.parquet
#
# Whatever follows `index` goes to `shardflow index`.
set -euo pipefail

case "${1:-}" in
index)
    offset=$((${SLURM_ARRAY_TASK_ID:?submit this with --array} - SLURM_ARRAY_TASK_MIN))
    span=$((SLURM_ARRAY_TASK_MAX - SLURM_ARRAY_TASK_MIN))
    step=${SLURM_ARRAY_TASK_STEP:-1}
    if ((span != (SLURM_ARRAY_TASK_COUNT - 1) * step || offset % step != 0)); then
        echo "index.sbatch: give --array as one range, such as 0-63 or 10-50:10" >&2
        exit 2
    fi
    part=$((offset / step))
    # Each array has its own folder, or an old part could stand in for a task that failed.
    shardflow "$@" --part "$part/$SLURM_ARRAY_TASK_COUNT" -o "parts/$SLURM_ARRAY_JOB_ID/$part.json"
    ;;
merge)
    shardflow merge "parts/${2:?give the job id of the array}"/*.json -o "${3:?give the output}"
    ;;
*)
    echo "usage: index.sbatch index PATH... [OPTION...] | merge JOB OUTPUT" >&2
    exit 2
    ;;
esac
