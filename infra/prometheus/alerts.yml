groups:
  - name: filetide
    rules:
      - alert: FiletideDown
        expr: up{job="filetide"} == 0 or absent(up{job="filetide"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: filetide is not answering. Notices wait in their queues meanwhile.

      - alert: FiletideCacheFailing
        expr: filetide_cache_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The cache cannot be written, so no arrival is recorded. Look at the disk.

      - alert: FiletideDiskNearlyFull
        # A backup needs room for a second copy of the cache.
        expr: filetide_disk_free_bytes < filetide_disk_used_bytes or filetide_disk_free_bytes < 2^29
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The data folder's disk has {{ $value | humanize1024 }}B left.

      - alert: FiletideBackupOverdue
        expr: time() - filetide_backup_last_success_timestamp_seconds > 2 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: No backup has succeeded for two days.

      - alert: FiletideLocationFailing
        expr: filetide_location_health == 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.location }} is failing. `filetide status` gives the cause."

      - alert: FiletideLocationDegraded
        # Includes failing, so that a location that swings between the two is reported.
        expr: filetide_location_health > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.location }} is not healthy. `filetide status` gives the cause."

      - alert: FiletideQueueStalled
        expr: filetide_queue_poll_age_seconds > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The queue of {{ $labels.location }} has stopped answering.

      - alert: FiletideQueueBacklog
        expr: filetide_queue_backlog > 10000 and filetide_queue_backlog >= filetide_queue_backlog offset 10m
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The queue of {{ $labels.location }} is long and not shrinking.

      - alert: FiletideNoticesLate
        expr: histogram_quantile(0.9, rate(filetide_commit_delay_seconds_bucket[10m])) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A tenth of the files in {{ $labels.location }} take over a minute from write to commit.

      - alert: FiletideNoticesMissed
        # The count falls when a late notice turns up, which increase() would take for a restart.
        expr: filetide_missed_total > min_over_time(filetide_missed_total[1d])
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: A listing of {{ $labels.location }} found files that no notice named. Run `filetide check`.

      - alert: FiletideMessagesQuarantined
        expr: increase(filetide_quarantined_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.location }} got messages that it cannot read. See `filetide quarantine`."

      - alert: FiletideListingStuck
        # A location without a queue is often listing, but its listings finish.
        expr: >-
          filetide_listing_running == 1
          and changes(filetide_listing_listed[10m]) == 0
          unless changes(filetide_listing_last_finished_timestamp_seconds[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The listing of {{ $labels.location }} makes no progress.

      - alert: FiletideStreamBehind
        expr: filetide_stream_backlog_age_seconds > 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A file has waited over an hour in the stream {{ $labels.stream }}.

      - alert: FiletideStreamFilesParked
        expr: filetide_stream_parked_files > 0
        labels: {severity: warning}
        annotations:
          summary: The stream {{ $labels.stream }} has parked files. See `filetide stream files`.

      - alert: FiletideTriggerRunsFailing
        expr: increase(filetide_trigger_runs_total{status="failed"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A run of the trigger {{ $labels.trigger }} failed. See `filetide trigger runs`.

      - alert: FiletideTriggerFilesParked
        expr: filetide_trigger_parked_files > 0
        labels: {severity: warning}
        annotations:
          summary: The trigger {{ $labels.trigger }} has files that no run has handled.
