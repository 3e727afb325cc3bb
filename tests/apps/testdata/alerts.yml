# For promtool test rules: only the store that orphans cannot relieve is reported.
rule_files: [../../../packaging/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'shmgc_store_size_bytes{instance="full"}', values: 1000x20 }
      - { series: 'shmgc_store_free_bytes{instance="full"}', values: 10x20 }
      - { series: 'shmgc_file_bytes{instance="full",state="orphan"}', values: 0x20 }
      - { series: 'shmgc_store_size_bytes{instance="orphans"}', values: 1000x20 }
      - { series: 'shmgc_store_free_bytes{instance="orphans"}', values: 10x20 }
      - { series: 'shmgc_file_bytes{instance="orphans",state="orphan"}', values: 500x20 }
    alert_rule_test:
      - alertname: ShmgcStoreNearlyFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: { instance: full, severity: critical }
            exp_annotations: { summary: Files that are held or kept fill /dev/shm on full. Run shmgc ls. }
