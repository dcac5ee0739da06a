# Alert rules for nmtbpf --listen. They expect the scrape job to be named nmtbpf.
groups:
  - name: nmtbpf
    rules:
      # A leak in many workers is one alert, from the family's series.
      - alert: NativeMemoryLeak
        expr: >-
          (sum without (estimated) (nmtbpf_family_leak_bytes) > 64 * 1024 * 1024
            and sum without (estimated) (nmtbpf_family_leak_bytes_per_second) > 0)
          or on (job, instance, function)
          (sum without (estimated) (nmtbpf_leak_bytes) > 64 * 1024 * 1024
            and sum without (estimated) (nmtbpf_leak_bytes_per_second) > 0)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.program }} leaks in {{ $labels.function }}, which has taken about
            {{ $value | humanize1024 }}B
          description: The whole stack is in /report.html and /debug/pprof/heap.

      # Each limit has a series: an ancestor's, memory.high, vm.max_map_count and so on. Processes
      # that share a limit share one. The second part serves an older nmtbpf, which has only the
      # parts of the charge.
      - record: limit:nmtbpf_used:ratio
        expr: >-
          max without (pid) (nmtbpf_limit_used_ratio
          or (sum without (part) (nmtbpf_cgroup_part_bytes{part!="page_cache"})
            / nmtbpf_cgroup_limit_bytes unless nmtbpf_cgroup_room_bytes))

      # A line through a warm-up points at the limit long after that has ended. So use must also be
      # rising now, without slowing down; or else the line is drawn only through use above 70%.
      - alert: NativeMemoryNearLimit
        expr: >-
          limit:nmtbpf_used:ratio > 0.95
          or (limit:nmtbpf_used:ratio > 0.7
            and (predict_linear(limit:nmtbpf_used:ratio[30m], 3600) > 1
              or limit:nmtbpf_used:ratio >= max_over_time(limit:nmtbpf_used:ratio[30m]))
            and predict_linear(limit:nmtbpf_used:ratio[3m], 3600) > 1
            unless deriv(limit:nmtbpf_used:ratio[3m])
              < deriv(limit:nmtbpf_used:ratio[3m] offset 3m) / 2)
          or (limit:nmtbpf_used:ratio
            and min_over_time(limit:nmtbpf_used:ratio[20m]) > 0.7
            and limit:nmtbpf_used:ratio offset 20m
            and predict_linear(limit:nmtbpf_used:ratio[20m], 3600) > 1)
          or on (job, instance)
          1 - nmtbpf_family_cgroup_room_bytes / nmtbpf_family_cgroup_limit_bytes > 0.95
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.program }} has used {{ $value | humanizePercentage }} of a limit, and is at
            it or will be within an hour ({{ $labels.kind }} {{ $labels.cgroup }})
          description: >-
            nmtbpf_cgroup_part_bytes and nmtbpf_category_resident_bytes show what is growing, and
            the report's warnings who makes the mappings.

      - alert: NativeMemoryAllocationsFail
        expr: increase(nmtbpf_failed_allocations_total{kind="malloc"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: malloc has failed in {{ $labels.program }}
          description: The report has the last caller, and the room below each limit.

      - alert: NativeMemoryOomKill
        expr: >-
          increase(nmtbpf_family_cgroup_oom_kills_total[10m]) > 0
          or on (job, instance) increase(nmtbpf_cgroup_oom_kills_total[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: The kernel killed a process in the cgroup of {{ $labels.program }}

      - alert: NativeMemoryGrowsOutsideRss
        expr: >-
          nmtbpf_outside_rss_bytes
          and min_over_time(nmtbpf_outside_rss_bytes[15m]) > 256 * 1024 * 1024
          and deriv(nmtbpf_outside_rss_bytes[15m]) > 16 * 1024
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.program }} holds {{ $value | humanize1024 }}B outside its Rss, in
            {{ $labels.part }}, and that is growing
          description: /report.html has the count, and the names of held files.

      - alert: NativeMemoryHeapWaste
        expr: >-
          sum without (kind, partial) (nmtbpf_heap_reclaimable_bytes + nmtbpf_heap_pinned_bytes)
            > 256 * 1024 * 1024
          > 0.3 * nmtbpf_resident_bytes
        for: 1h
        labels:
          severity: info
        annotations:
          summary: >-
            {{ $labels.program }} keeps {{ $value | humanize1024 }}B of free heap in RAM
          description: The findings in /report.html say whether malloc_trim would return it.

      - alert: NmtbpfLosesEvents
        expr: nmtbpf_family_complete == 0 or on (job, instance) nmtbpf_complete == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Events of {{ $labels.program }} were lost, so its figures may be wrong
          description: nmtbpf_lost_events_total has the cause. A restart of nmtbpf starts afresh.

      - alert: NmtbpfIsBlind
        expr: >-
          nmtbpf_allocator_traced == 0
          unless ignoring (allocator, runtime, mode) nmtbpf_target_info{mode="maps"}
        for: 15m
        labels:
          severity: info
        annotations:
          summary: An allocator of {{ $labels.program }} is not traced, so leaks may go unseen

      - alert: NmtbpfCostsTooMuch
        expr: nmtbpf_family_overhead_ratio > 0.1 or on (job, instance) nmtbpf_overhead_ratio > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            Probes take {{ $value | humanizePercentage }} of a core from {{ $labels.program }}
          description: Use --mode auto, or a lower --max-overhead.

      - alert: NmtbpfIsStale
        expr: >-
          nmtbpf_family_duration_seconds == nmtbpf_family_duration_seconds offset 15m
          or (nmtbpf_duration_seconds == nmtbpf_duration_seconds offset 15m
            unless on (job, instance) nmtbpf_family_duration_seconds)
        labels:
          severity: warning
        annotations:
          summary: nmtbpf has made no report of {{ $labels.program }} for 15 minutes

      - alert: NmtbpfIsDown
        expr: up{job="nmtbpf"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: nmtbpf at {{ $labels.instance }} does not answer
          description: It ends with its target. The saved report says how the target ended.
