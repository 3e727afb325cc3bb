# Example rules for a mount with metrics=, scraped as the job "shmgc".
groups:
  - name: shmgc
    rules:
      - alert: ShmgcDown
        expr: up{job="shmgc"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: shmgc on {{ $labels.instance }} does not answer. Run shmgc doctor.
      - alert: ShmgcStoreNearlyFull
        # Orphans give way to whoever needs their space, so they count as free.
        expr: >
          (shmgc_store_free_bytes + ignoring (state) shmgc_file_bytes{state="orphan"})
          / (shmgc_store_size_bytes > 0) < 0.1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Files that are held or kept fill /dev/shm on {{ $labels.instance }}. Run shmgc ls.
      - alert: ShmgcWorkerRestarting
        expr: increase(shmgc_worker_restarts_total[15m]) > 3
        labels: { severity: warning }
        annotations:
          summary: The worker on {{ $labels.instance }} keeps being replaced. The log says why.
      - alert: ShmgcWarning
        expr: shmgc_warnings > 0
        labels: { severity: warning }
        annotations:
          summary: shmgc on {{ $labels.instance }} has a lasting problem. Run shmgc status.
      - alert: ShmgcProgramLeaks
        expr: sum without (kind) (increase(shmgc_collected_bytes_total[1h])) > 10 * 2^30
        labels: { severity: info }
        annotations:
          summary: Over 10 GiB leaked within an hour on {{ $labels.instance }}. shmgc status names the programs.
      - alert: ShmgcSlowRequests
        expr: histogram_quantile(0.99, rate(shmgc_request_duration_seconds_bucket[10m])) > 0.05
        for: 30m
        labels: { severity: info }
        annotations:
          summary: One request in a hundred takes over 50 ms on {{ $labels.instance }}.
