# Example rules for a daemon with metrics=, scraped as a job that has "shmgc" in its name.
# In Kubernetes set honorLabels, so that they name the tenant's pod: see docs/monitoring.md.
groups:
  - name: shmgc
    rules:
      - alert: ShmgcDown
        expr: up{job=~".*shmgc.*"} == 0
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

  # For shmgc watch --all. A new container may have leaked before its first scrape, which
  # increase() would miss. So a counter has grown unless it was the same a while ago.
  - name: shmgc-fleet
    rules:
      - alert: ShmgcTmpfsNearlyFull
        # Orphans count as free, except in a dry run.
        expr: >
          (shmgc_tmpfs_used_bytes - shmgc_tmpfs_orphaned_bytes * (1 - shmgc_tmpfs_dry_run))
          / (shmgc_tmpfs_size_bytes > 0) > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A /dev/shm on {{ $labels.instance }} is over 90% full. Run shmgc ls there.
          workload: &workload >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ else if $labels.slurm_job }}job {{ $labels.slurm_job
            }}{{ else }}{{ or $labels.container $labels.unit $labels.where }}{{ end }}
      - alert: ShmgcWorkloadKeepsLeaking
        # A container that is started again may get a new tmpfs.
        expr: >
          group without (tmpfs) (
            (last_over_time(shmgc_tmpfs_collections_total[30m]) > 0
              unless last_over_time(shmgc_tmpfs_collections_total[30m])
                == last_over_time(shmgc_tmpfs_collections_total[30m] offset 30m))
            or
            (last_over_time(shmgc_tmpfs_dry_run_collections_total[30m]) > 0
              unless last_over_time(shmgc_tmpfs_dry_run_collections_total[30m])
                == last_over_time(shmgc_tmpfs_dry_run_collections_total[30m] offset 30m))
          )
        for: 1h
        labels: { severity: info }
        annotations:
          summary: A workload on {{ $labels.instance }} has been leaking for an hour. Run shmgc events there.
          workload: *workload
      - alert: ShmgcDryRunFileWasNeeded
        expr: >
          last_over_time(shmgc_tmpfs_reopened_total[1h]) > 0
          unless last_over_time(shmgc_tmpfs_reopened_total[1h])
            == last_over_time(shmgc_tmpfs_reopened_total[1h] offset 1h)
        labels: { severity: warning }
        annotations:
          summary: A file that would have been removed on {{ $labels.instance }} was opened again. Run shmgc summary there.
          workload: *workload
      - alert: ShmgcWatcherBlind
        # Its liveness probe restarts it meanwhile, so some scrapes fail.
        expr: last_over_time(shmgc_blind[10m]) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The watcher on {{ $labels.instance }} cannot find the containers. Its /healthz says why.
      - alert: ShmgcTmpfsUnwatched
        expr: shmgc_unwatched_tmpfs{reason=~"failed|policy_unknown"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Nothing is collected in some containers on {{ $labels.instance }}. Run shmgc status there.
      - alert: ShmgcTmpfsOmitted
        expr: shmgc_omitted_tmpfs > 0
        for: 15m
        labels: { severity: info }
        annotations:
          summary: The watcher on {{ $labels.instance }} has too many tmpfs to give each its metrics.
