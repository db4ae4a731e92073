# Each test has a series that should alert and, where there can be one, a look-alike that should not.
rule_files: [alerts.yml]

tests:
  - name: an outage alerts and a restart does not
    interval: 1m
    input_series:
      - {series: 'up{job="filetide", instance="down"}', values: 1 0x10}
      - {series: 'up{job="filetide", instance="restarted"}', values: 1x7 0x2}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="FiletideDown", instance="down"}', value: 1}

  - name: a target that has gone alerts
    interval: 1m
    promql_expr_test:
      - expr: &firing count by (alertname, instance, location, stream, trigger) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="FiletideDown"}', value: 1}

  - name: the cache and its disk
    interval: 1m
    input_series:
      - &up {series: 'up{job="filetide"}', values: 1x4000}
      - {series: 'filetide_cache_failing{instance="broken"}', values: 1x20}
      - {series: 'filetide_cache_failing{instance="roomy"}', values: 0x20}
      - {series: 'filetide_disk_used_bytes{instance="roomy"}', values: 4e9x20}
      - {series: 'filetide_disk_free_bytes{instance="roomy"}', values: 5e9x20}
      - {series: 'filetide_disk_used_bytes{instance="large"}', values: 4e9x20}
      - {series: 'filetide_disk_free_bytes{instance="large"}', values: 3e9x20}
      - {series: 'filetide_disk_used_bytes{instance="small"}', values: 1e6x20}
      - {series: 'filetide_disk_free_bytes{instance="small"}', values: 1e8x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FiletideCacheFailing", instance="broken"}', value: 1}
          - {labels: '{alertname="FiletideDiskNearlyFull", instance="large"}', value: 1}
          - {labels: '{alertname="FiletideDiskNearlyFull", instance="small"}', value: 1}

  - name: backups
    interval: 1m
    input_series:
      - *up
      - {series: 'filetide_backup_last_success_timestamp_seconds{instance="stale"}', values: 60x3000}
      - {series: 'filetide_backup_last_success_timestamp_seconds{instance="daily"}', values: 60x1440 86460x1560}
    promql_expr_test:
      - expr: *firing
        eval_time: 50h
        exp_samples:
          - {labels: '{alertname="FiletideBackupOverdue", instance="stale"}', value: 1}

  - name: health
    interval: 1m
    input_series:
      - *up
      - {series: 'filetide_location_health{location="failing"}', values: 0x25 2x10}
      - {series: 'filetide_location_health{location="swinging"}', values: 1x10 2x2 1x25}
      - {series: 'filetide_location_health{location="healed"}', values: 2x20 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="FiletideLocationFailing", location="failing"}', value: 1}
          - {labels: '{alertname="FiletideLocationDegraded", location="swinging"}', value: 1}
    alert_rule_test:
      - alertname: FiletideLocationFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {location: failing, severity: critical}
            exp_annotations:
              summary: failing is failing. `filetide status` gives the cause.

  - name: queues
    interval: 1m
    input_series:
      - *up
      - {series: 'filetide_queue_poll_age_seconds{location="silent"}', values: 0+60x30}
      - {series: 'filetide_queue_poll_age_seconds{location="idle"}', values: 20x30}
      - {series: 'filetide_queue_backlog{location="growing"}', values: 20000+1000x30}
      - {series: 'filetide_queue_backlog{location="draining"}', values: 900000-1000x30}
      - {series: 'filetide_commit_delay_seconds_bucket{location="late", le="60"}', values: 0+5x30}
      - {series: 'filetide_commit_delay_seconds_bucket{location="late", le="300"}', values: 0+10x30}
      - {series: 'filetide_commit_delay_seconds_bucket{location="late", le="+Inf"}', values: 0+10x30}
      - {series: 'filetide_commit_delay_seconds_bucket{location="prompt", le="60"}', values: 0+99x30}
      - {series: 'filetide_commit_delay_seconds_bucket{location="prompt", le="300"}', values: 0+100x30}
      - {series: 'filetide_commit_delay_seconds_bucket{location="prompt", le="+Inf"}', values: 0+100x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="FiletideQueueStalled", location="silent"}', value: 1}
          - {labels: '{alertname="FiletideQueueBacklog", location="growing"}', value: 1}
          - {labels: '{alertname="FiletideNoticesLate", location="late"}', value: 1}

  - name: missed and unreadable notices
    interval: 1m
    input_series:
      - *up
      - {series: 'filetide_missed_total{location="lossy"}', values: 3x10 8x170}
      - {series: 'filetide_missed_total{location="slow"}', values: 3x10 8x30 3x140}
      - {series: 'filetide_quarantined_total{location="lately"}', values: 0x170 1x10}
      - {series: 'filetide_quarantined_total{location="once"}', values: 0x10 1x170}
    promql_expr_test:
      - expr: *firing
        eval_time: 3h
        exp_samples:
          - {labels: '{alertname="FiletideNoticesMissed", location="lossy"}', value: 1}
          - {labels: '{alertname="FiletideMessagesQuarantined", location="lately"}', value: 1}

  - name: listings
    interval: 1m
    input_series:
      - *up
      - {series: 'filetide_listing_running{location="stuck"}', values: 1x60}
      - {series: 'filetide_listing_listed{location="stuck"}', values: 5000x60}
      - {series: 'filetide_listing_running{location="long"}', values: 1x60}
      - {series: 'filetide_listing_listed{location="long"}', values: 0+5000x60}
      - {series: 'filetide_listing_running{location="polled"}', values: 1x60}
      - {series: 'filetide_listing_listed{location="polled"}', values: 0x60}
      - {series: 'filetide_listing_last_finished_timestamp_seconds{location="polled"}', values: 0+60x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="FiletideListingStuck", location="stuck"}', value: 1}

  - name: streams and triggers
    interval: 1m
    input_series:
      - *up
      - {series: 'filetide_stream_backlog_age_seconds{stream="abandoned"}', values: 0+60x90}
      - {series: 'filetide_stream_backlog_age_seconds{stream="hourly"}', values: 0+60x62 0+60x30}
      - {series: 'filetide_stream_parked_files{stream="poisoned"}', values: 0x80 1x10}
      - {series: 'filetide_stream_parked_files{stream="retried"}', values: 1x80 0x10}
      - {series: 'filetide_trigger_runs_total{trigger="broken", status="failed"}', values: 0x80 1x10}
      - {series: 'filetide_trigger_runs_total{trigger="sound", status="succeeded"}', values: 0+1x90}
      - {series: 'filetide_trigger_parked_files{trigger="broken"}', values: 0x80 4x10}
      - {series: 'filetide_trigger_parked_files{trigger="sound"}', values: 0x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="FiletideStreamBehind", stream="abandoned"}', value: 1}
          - {labels: '{alertname="FiletideStreamFilesParked", stream="poisoned"}', value: 1}
          - {labels: '{alertname="FiletideTriggerRunsFailing", trigger="broken"}', value: 1}
          - {labels: '{alertname="FiletideTriggerFilesParked", trigger="broken"}', value: 1}
