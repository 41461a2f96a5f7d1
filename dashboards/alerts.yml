# Rules drop `instance` and keep other labels, so clusters that differ in a target label are
# judged apart. Each `runbook` is a heading in docs/runbook.md.
groups:
  - name: paddock-clients
    rules:
      - alert: PaddockLockStuck
        expr: |
          max without (instance) (paddock_lock_oldest_hold_seconds) > 300
          and sum without (instance) (paddock_lock_waiters) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: A lock in {{ $labels.group }} has been held for {{ $value | humanizeDuration }} while others wait.
          runbook: docs/runbook.md#paddocklockstuck

      - alert: PaddockDeadlock
        expr: sum without (instance) (paddock_lock_deadlocks) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Sessions are waiting for each other's locks.
          runbook: docs/runbook.md#paddockdeadlock

      - alert: PaddockSessionExpiryWave
        expr: |
          sum without (instance, reason) (increase(paddock_sessions_ended_total{reason="expired"}[5m]))
          > clamp_min(0.05 * max without (instance) (max_over_time(paddock_sessions[10m])), 5)
        labels: { severity: critical }
        annotations:
          summary: '{{ $value | printf "%.0f" }} sessions expired in five minutes.'
          runbook: docs/runbook.md#paddocksessionexpirywave

      - record: paddock:watches_per_session
        expr: |
          sum without (instance, kind) (paddock_watches)
          / (sum without (instance) (paddock_sessions) > 0)

      # One step up, as after a deploy, meets this for half an hour at most.
      - alert: PaddockWatchLeak
        expr: |
          min_over_time(paddock:watches_per_session[30m])
          > max_over_time(paddock:watches_per_session[30m] offset 1h)
          and sum without (instance, kind) (paddock_watches) > 10000
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Watches per session have kept growing for two hours.
          runbook: docs/runbook.md#paddockwatchleak

      - alert: PaddockSequenceRunningOut
        expr: max without (instance) (paddock_sequence_used_ratio) > 0.5
        labels: { severity: warning }
        annotations:
          summary: A parent znode has used {{ $value | humanizePercentage }} of its sequence numbers.
          runbook: docs/runbook.md#paddocksequencerunningout

  - name: paddock-servers
    rules:
      - alert: PaddockNoLeader
        expr: max without (instance) (paddock_has_leader) == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: The cluster has no leader and serves no client.
          runbook: docs/runbook.md#paddocknoleader

      - alert: PaddockServerDown
        expr: (up == 0 and last_over_time(paddock_serving[1d])) or paddock_serving == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is down or not serving."
          runbook: docs/runbook.md#paddockserverdown

      - alert: PaddockReplicaLagging
        expr: paddock_replication_lag_entries > 1000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is {{ $value }} entries behind the leader."
          runbook: docs/runbook.md#paddockreplicalagging

      - alert: PaddockReplicaDiverged
        expr: paddock_replica_diverged > 0
        labels: { severity: critical }
        annotations:
          summary: The tree on {{ $labels.instance }} differs from the leader's.
          runbook: docs/runbook.md#paddockreplicadiverged

      - alert: PaddockDiskSlow
        expr: histogram_quantile(0.99, rate(paddock_fsync_duration_seconds_bucket[5m])) > 0.25
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Syncs on {{ $labels.instance }} take over 250 ms.
          runbook: docs/runbook.md#paddockdiskslow

      - alert: PaddockDiskFilling
        expr: |
          paddock_disk_free_bytes / paddock_disk_total_bytes < 0.1
          or paddock_disk_free_bytes / paddock_disk_total_bytes < 0.4
          and predict_linear(paddock_disk_free_bytes[1h], 4 * 3600) < 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: The disk of {{ $labels.instance }} is nearly full, or will be within four hours.
          runbook: docs/runbook.md#paddockdiskfilling

  - name: paddock-fleet
    rules:
      - alert: PaddockHostsOutOfSync
        expr: count without (instance) (max_over_time(paddock_agent_in_sync[10m]) == 0)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Hosts that do not run the wanted {{ $labels.mirror }}: {{ $value }}."
          runbook: docs/runbook.md#paddockhostsoutofsync
