# Alert rules for nmtbpf --listen. They expect the scrape job to be named nmtbpf.
groups:
  - name: nmtbpf
    rules:
      - alert: NativeMemoryLeak
        expr: >-
          sum without (estimated) (nmtbpf_leak_bytes) > 64 * 1024 * 1024
          and sum without (estimated) (nmtbpf_leak_bytes_per_second) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.program }} leaks in {{ $labels.function }}, which holds about
            {{ $value | humanize1024 }}B
          description: The whole stack is in /report.html and /debug/pprof/heap.

      # The kernel drops the page cache before it kills, so that is left out.
      - alert: NativeMemoryNearLimit
        expr: >-
          predict_linear((
            sum without (part) (nmtbpf_cgroup_part_bytes{part!="page_cache"})
            / nmtbpf_cgroup_limit_bytes
          )[30m:1m], 3600) > 1
          and sum without (part) (nmtbpf_cgroup_part_bytes{part!="page_cache"})
            / nmtbpf_cgroup_limit_bytes > 0.7
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The cgroup of {{ $labels.program }} will reach its memory limit within an hour
          description: >-
            nmtbpf_cgroup_part_bytes and nmtbpf_category_resident_bytes show what is growing.

      - alert: NativeMemoryOomKill
        expr: increase(nmtbpf_cgroup_oom_kills_total[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: The kernel killed a process in the cgroup of {{ $labels.program }}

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
        expr: nmtbpf_complete == 0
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
        expr: nmtbpf_overhead_ratio > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            Probes take {{ $value | humanizePercentage }} of a core from {{ $labels.program }}
          description: Use --mode auto, or a lower --max-overhead.

      - alert: NmtbpfIsStale
        expr: nmtbpf_duration_seconds == nmtbpf_duration_seconds offset 15m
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
