# For promtool test rules: the alerts of shmgc watch --all.
rule_files: [../../../packaging/prometheus/alerts.yml]
evaluation_interval: 5m
tests:
  - name: one pod of twelve is nearly full, and so is a container whose orphans a dry run leaves
    interval: 5m
    input_series:
      - { series: 'shmgc_tmpfs_size_bytes{instance="node",namespace="shop",pod="web-0"}', values: 100x4 }
      - { series: 'shmgc_tmpfs_used_bytes{instance="node",namespace="shop",pod="web-0"}', values: 10x4 }
      - { series: 'shmgc_tmpfs_orphaned_bytes{instance="node",namespace="shop",pod="web-0"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_dry_run{instance="node",namespace="shop",pod="web-0"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_size_bytes{instance="node",namespace="shop",pod="web-1"}', values: 100x4 }
      - { series: 'shmgc_tmpfs_used_bytes{instance="node",namespace="shop",pod="web-1"}', values: 10x4 }
      - { series: 'shmgc_tmpfs_orphaned_bytes{instance="node",namespace="shop",pod="web-1"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_dry_run{instance="node",namespace="shop",pod="web-1"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_size_bytes{instance="node",namespace="shop",pod="web-2"}', values: 100x4 }
      - { series: 'shmgc_tmpfs_used_bytes{instance="node",namespace="shop",pod="web-2"}', values: 10x4 }
      - { series: 'shmgc_tmpfs_orphaned_bytes{instance="node",namespace="shop",pod="web-2"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_dry_run{instance="node",namespace="shop",pod="web-2"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_size_bytes{instance="node",namespace="shop",pod="web-3"}', values: 100x4 }
      - { series: 'shmgc_tmpfs_used_bytes{instance="node",namespace="shop",pod="web-3"}', values: 10x4 }
      - { series: 'shmgc_tmpfs_orphaned_bytes{instance="node",namespace="shop",pod="web-3"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_dry_run{instance="node",namespace="shop",pod="web-3"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_size_bytes{instance="node",namespace="shop",pod="web-4"}', values: 100x4 }
      - { series: 'shmgc_tmpfs_used_bytes{instance="node",namespace="shop",pod="web-4"}', values: 10x4 }
      - { series: 'shmgc_tmpfs_orphaned_bytes{instance="node",namespace="shop",pod="web-4"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_dry_run{instance="node",namespace="shop",pod="web-4"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_size_bytes{instance="node",namespace="shop",pod="web-5"}', values: 100x4 }
      - { series: 'shmgc_tmpfs_used_bytes{instance="node",namespace="shop",pod="web-5"}', values: 10x4 }
      - { series: 'shmgc_tmpfs_orphaned_bytes{instance="node",namespace="shop",pod="web-5"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_dry_run{instance="node",namespace="shop",pod="web-5"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_size_bytes{instance="node",namespace="shop",pod="web-6"}', values: 100x4 }
      - { series: 'shmgc_tmpfs_used_bytes{instance="node",namespace="shop",pod="web-6"}', values: 10x4 }
      - { series: 'shmgc_tmpfs_orphaned_bytes{instance="node",namespace="shop",pod="web-6"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_dry_run{instance="node",namespace="shop",pod="web-6"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_size_bytes{instance="node",namespace="shop",pod="web-7"}', values: 100x4 }
      - { series: 'shmgc_tmpfs_used_bytes{instance="node",namespace="shop",pod="web-7"}', values: 95x4 }
      - { series: 'shmgc_tmpfs_orphaned_bytes{instance="node",namespace="shop",pod="web-7"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_dry_run{instance="node",namespace="shop",pod="web-7"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_size_bytes{instance="node",namespace="shop",pod="web-8"}', values: 100x4 }
      - { series: 'shmgc_tmpfs_used_bytes{instance="node",namespace="shop",pod="web-8"}', values: 95x4 }
      - { series: 'shmgc_tmpfs_orphaned_bytes{instance="node",namespace="shop",pod="web-8"}', values: 50x4 }
      - { series: 'shmgc_tmpfs_dry_run{instance="node",namespace="shop",pod="web-8"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_size_bytes{instance="node",namespace="shop",pod="web-9"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_used_bytes{instance="node",namespace="shop",pod="web-9"}', values: 95x4 }
      - { series: 'shmgc_tmpfs_orphaned_bytes{instance="node",namespace="shop",pod="web-9"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_dry_run{instance="node",namespace="shop",pod="web-9"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_size_bytes{instance="node",namespace="shop",pod="web-10"}', values: 100x4 }
      - { series: 'shmgc_tmpfs_used_bytes{instance="node",namespace="shop",pod="web-10"}', values: 10x4 }
      - { series: 'shmgc_tmpfs_orphaned_bytes{instance="node",namespace="shop",pod="web-10"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_dry_run{instance="node",namespace="shop",pod="web-10"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_size_bytes{instance="node",namespace="shop",pod="web-11"}', values: 100x4 }
      - { series: 'shmgc_tmpfs_used_bytes{instance="node",namespace="shop",pod="web-11"}', values: 10x4 }
      - { series: 'shmgc_tmpfs_orphaned_bytes{instance="node",namespace="shop",pod="web-11"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_dry_run{instance="node",namespace="shop",pod="web-11"}', values: 0x4 }
      - { series: 'shmgc_tmpfs_size_bytes{instance="node",container="db"}', values: 100x4 }
      - { series: 'shmgc_tmpfs_used_bytes{instance="node",container="db"}', values: 95x4 }
      - { series: 'shmgc_tmpfs_orphaned_bytes{instance="node",container="db"}', values: 50x4 }
      - { series: 'shmgc_tmpfs_dry_run{instance="node",container="db"}', values: 1x4 }
    alert_rule_test:
      - alertname: ShmgcTmpfsNearlyFull
        eval_time: 10m
        exp_alerts:
          - exp_labels: { instance: node, namespace: shop, pod: web-7, severity: warning }
            exp_annotations:
              summary: A /dev/shm on node is over 90% full. Run shmgc ls there.
              workload: shop/web-7
          - exp_labels: { instance: node, container: db, severity: warning }
            exp_annotations:
              summary: A /dev/shm on node is over 90% full. Run shmgc ls there.
              workload: db

  - name: a workload keeps leaking, and one that leaked once does not count
    interval: 5m
    input_series:
      - { series: 'shmgc_tmpfs_collections_total{instance="node",namespace="shop",pod="loop"}', values: 0+1x18 18x12 }
      - { series: 'shmgc_tmpfs_collections_total{instance="node",namespace="shop",pod="once"}', values: 0 5x30 }
      - { series: 'shmgc_tmpfs_collections_total{instance="node",namespace="shop",pod="once-at-its-start"}', values: _ 5x30 }
      - { series: 'shmgc_tmpfs_collections_total{instance="node",namespace="shop",pod="never"}', values: 0x30 }
      - { series: 'shmgc_tmpfs_dry_run_collections_total{instance="node",slurm_job="7"}', values: 0+1x18 18x12 }
      # Each run of this container has a new tmpfs, whose counter is never seen to grow.
      - { series: 'shmgc_tmpfs_collections_total{instance="node",container="restarted",tmpfs="0"}', values: 1x3 stale }
      - { series: 'shmgc_tmpfs_collections_total{instance="node",container="restarted",tmpfs="1"}', values: _x5 1x3 stale }
      - { series: 'shmgc_tmpfs_collections_total{instance="node",container="restarted",tmpfs="2"}', values: _x10 1x3 stale }
      - { series: 'shmgc_tmpfs_collections_total{instance="node",container="restarted",tmpfs="3"}', values: _x15 1x3 stale }
    alert_rule_test:
      - alertname: ShmgcWorkloadKeepsLeaking
        eval_time: 80m
        exp_alerts:
          - exp_labels: { instance: node, namespace: shop, pod: loop, severity: info }
            exp_annotations:
              summary: A workload on node has been leaking for an hour. Run shmgc events there.
              workload: shop/loop
          - exp_labels: { instance: node, slurm_job: 7, severity: info }
            exp_annotations:
              summary: A workload on node has been leaking for an hour. Run shmgc events there.
              workload: job 7
          - exp_labels: { instance: node, container: restarted, severity: info }
            exp_annotations:
              summary: A workload on node has been leaking for an hour. Run shmgc events there.
              workload: restarted
      - alertname: ShmgcWorkloadKeepsLeaking
        eval_time: 130m

  - name: a dry run found a file that was needed, also before the first scrape of a pod that then ended
    interval: 5m
    input_series:
      - { series: 'shmgc_tmpfs_reopened_total{instance="node",unit="cache.service"}', values: 0 0 1x30 }
      - { series: 'shmgc_tmpfs_reopened_total{instance="node",namespace="shop",pod="brief"}', values: _ _ 1 stale }
      - { series: 'shmgc_tmpfs_reopened_total{instance="node",namespace="shop",pod="never"}', values: 0x30 }
    alert_rule_test:
      - alertname: ShmgcDryRunFileWasNeeded
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: node, unit: cache.service, severity: warning }
            exp_annotations:
              summary: A file that would have been removed on node was opened again. Run shmgc summary there.
              workload: cache.service
          - exp_labels: { instance: node, namespace: shop, pod: brief, severity: warning }
            exp_annotations:
              summary: A file that would have been removed on node was opened again. Run shmgc summary there.
              workload: shop/brief
      - alertname: ShmgcDryRunFileWasNeeded
        eval_time: 80m

  - name: the watcher is blind, even if it is being restarted, or misses a part
    interval: 5m
    input_series:
      - { series: 'shmgc_blind{instance="node"}', values: 0 1 stale 1 stale 1 }
      - { series: 'shmgc_blind{instance="sees"}', values: 0x5 }
      - { series: 'shmgc_unwatched_tmpfs{instance="node",reason="policy_unknown"}', values: 1x5 }
      - { series: 'shmgc_unwatched_tmpfs{instance="node",reason="opted_out"}', values: 1x5 }
      - { series: 'shmgc_omitted_tmpfs{instance="node"}', values: 3x5 }
      - { series: 'up{instance="node",job="monitoring/shmgc-watch"}', values: 0x5 }
    alert_rule_test:
      - alertname: ShmgcWatcherBlind
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: node, severity: critical }
            exp_annotations:
              summary: The watcher on node cannot find the containers. Its /healthz says why.
      - alertname: ShmgcTmpfsUnwatched
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: node, reason: policy_unknown, severity: warning }
            exp_annotations:
              summary: Nothing is collected in some containers on node. Run shmgc status there.
      - alertname: ShmgcTmpfsOmitted
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: node, severity: info }
            exp_annotations:
              summary: The watcher on node has too many tmpfs to give each its metrics.
      - alertname: ShmgcDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: node, job: monitoring/shmgc-watch, severity: warning }
            exp_annotations:
              summary: shmgc on node does not answer. Run shmgc doctor.
