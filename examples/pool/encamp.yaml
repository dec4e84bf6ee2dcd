name: training
lease:
  start: +1d
  for: 8h
  warn: {before: 30m, run: encamp cp gpu-1:results .}

machines:
  gpu:
    provider: pool
    count: {min: 2, max: 3}
    where: memory_mb >= 64GiB and gpu in [a100, h100]
