#!/bin/sh
# Segment what is new, then write the page for the morning. Run it from cron or systemd.
cd "$(dirname "$0")" || exit
dgmm run job.toml
status=$?
# 3 means that some images failed. The index lists them.
if [ "$status" -eq 0 ] || [ "$status" -eq 3 ]; then
    dgmm export results results/index.html || exit
fi
exit "$status"
