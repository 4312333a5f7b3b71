# Prometheus alert rules for doppel. They take each `job` to be one cluster. docs/monitoring.md has more.
groups:
  - name: doppel-mirrors
    rules:
      - alert: DoppelSourceUnreachable
        expr: min by (job, mirror) (doppel_mirror_source_reachable) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Mirror {{ $labels.mirror }} cannot reach its source"
          description: >-
            `doppel mirror list` has the cause. If the source is lost, `doppel mirror stop {{ $labels.mirror }}`
            fails over.

      - alert: DoppelMirrorFailed
        expr: sum by (job, mirror) (doppel_mirror_partitions{state="FAILED"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of mirror {{ $labels.mirror }} have failed"
          description: >-
            `doppel mirror describe {{ $labels.mirror }} --failed` has each cause and its remedy.

      - alert: DoppelMirrorStalled
        expr: |
          sum by (job, mirror) (doppel_mirror_stalled_partitions)
            > sum by (job, mirror) (doppel_mirror_partitions{state="FAILED"})
          unless on (job, mirror) doppel_mirror_source_reachable == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of mirror {{ $labels.mirror }} hear nothing from the source"
          description: >-
            One of the source's brokers may be down. `doppel mirror describe {{ $labels.mirror }}` has the
            cause.

      - alert: DoppelMirrorBehind
        expr: max by (job, mirror) (doppel_mirror_lag_seconds) > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Mirror {{ $labels.mirror }} has not been caught up for {{ $value | humanizeDuration }}"
          description: >-
            It may be paused, throttled or short of bandwidth. `doppel mirror check {{ $labels.mirror }}` says
            what a failover would lose.

      - alert: DoppelMirrorMissedRecords
        # The second part is for a node that finds them as it comes back, before its first scrape.
        expr: |
          sum by (job, mirror) (
            increase(doppel_mirror_misses_total[1h]) > 0
            or (doppel_mirror_misses_total unless doppel_mirror_misses_total offset 1h)
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: "The source removed records before mirror {{ $labels.mirror }} had them"
          description: >-
            `doppel mirror describe {{ $labels.mirror }}` lists the ranges. Lengthen the source's retention.

      - alert: DoppelMirrorCutRecords
        expr: |
          sum by (job, mirror) (
            increase(doppel_mirror_cuts_total[1h]) > 0
            or (doppel_mirror_cuts_total unless doppel_mirror_cuts_total offset 1h)
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "Mirror {{ $labels.mirror }} has moved records to diverged/"
          description: >-
            That is expected after a failback or a resync. Otherwise the source has lost them. The node's log
            names the offsets.

      - alert: DoppelTopicsNotMirrored
        expr: max by (job, mirror) (doppel_mirror_sync_skipped{sync="topics"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Mirror {{ $labels.mirror }} selects topics that it does not mirror"
          description: >-
            No lag counts them. `doppel mirror describe {{ $labels.mirror }}` names each, with its cause.

      - alert: DoppelSyncFailing
        expr: |
          max by (job, mirror, sync) (doppel_mirror_sync_failing) == 1
          and on (job, mirror) doppel_mirror_source_reachable == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.sync }} sync of mirror {{ $labels.mirror }} keeps failing"
          description: >-
            `doppel mirror list` has its last error.

      - alert: DoppelGroupPositionsStale
        expr: |
          max by (job, mirror) (doppel_mirror_sync_age_seconds{sync="groupOffsets"}) > 300
          and on (job, mirror) doppel_mirror_source_reachable == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The group positions of mirror {{ $labels.mirror }} are {{ $value | humanizeDuration }} old"
          description: >-
            After a failover, consumers would read that much again. See `doppel mirror list`.

  - name: doppel-nodes
    rules:
      - alert: DoppelNodeDown
        expr: up == 0 and on (job, instance) max_over_time(doppel_node_info[1d])
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The doppel node at {{ $labels.instance }} gives no metrics"
          description: >-
            It is down, stuck or still starting. Its /readyz and its log say which.

      - alert: DoppelNoController
        expr: doppel_has_controller == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The doppel node at {{ $labels.instance }} knows of no controller"
          description: >-
            Most of the voters are down, or cut off from it. See `doppel cluster describe`.

      - alert: DoppelOfflinePartitions
        expr: max by (job) (doppel_cluster_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have no leader"
          description: >-
            They are neither served nor mirrored. `doppel cluster describe` names the nodes to start.

      - alert: DoppelOfflineReplicas
        expr: doppel_offline_replicas > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} logs at {{ $labels.instance }} are damaged or have failed"
          description: >-
            The node's log names each file and its remedy.

      - alert: DoppelDamageNotRepaired
        expr: doppel_scrub_damaged_replicas > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} logs at {{ $labels.instance }} have damaged records that no other copy has given back"
          description: >-
            The node's log names each file, its offsets, what each copy answered, and the remedy.

      - alert: DoppelDamageRepaired
        expr: increase(doppel_scrub_repairs_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The scrub has repaired damage at {{ $labels.instance }}"
          description: >-
            Nothing is lost, but the disk may be failing. The node's log names the files.

      - alert: DoppelUnderMinIsr
        expr: sum by (job) (doppel_under_min_isr_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have too few replicas in sync to commit records"
          description: >-
            See `doppel cluster describe`.

      - alert: DoppelUnderReplicated
        expr: sum by (job) (doppel_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions have a replica out of sync"
          description: >-
            See `doppel cluster describe`.

      - alert: DoppelDiskTakesNoWrites
        expr: doppel_log_dir_writable == 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.log_dir }} at {{ $labels.instance }} takes no writes"
          description: >-
            If the disk is full, make room, and writes resume. If it has failed, mend it and restart the node.

      - alert: DoppelDiskFillingUp
        expr: doppel_log_dir_free_bytes / doppel_log_dir_size_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.log_dir }} at {{ $labels.instance }} has {{ $value | humanizePercentage }} free"
          description: >-
            A mirror keeps all that its source keeps. Add room, or shorten the source's retention.
