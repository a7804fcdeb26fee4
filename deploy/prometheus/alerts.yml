groups:
  - name: cordis
    rules:
      - alert: CordisGatewayDown
        expr: up{job="cordis"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The gateway at {{ $labels.instance }} cannot be scraped"

      - alert: CordisPluginDown
        expr: cordis_plugin_status{status=~"unhealthy|rejected"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.plugin }} is {{ $labels.status }}; `cordis plugins list` says why"

      - alert: CordisPluginDegraded
        expr: cordis_plugin_status{status="degraded"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.plugin }} is far slower than its baseline"

      # An open circuit is half open between probes, and a scrape may see either.
      - alert: CordisCircuitKeepsOpening
        expr: max_over_time(cordis_plugin_circuit_breaker_state{state="open"}[2m]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.plugin }} has had an open circuit for 5 minutes; /ui shows its key"

      - alert: CordisHighErrorRate
        expr: |
          sum by (plugin, method) (rate(cordis_plugin_errors_total{kind!~"invalid_params|missing_context"}[5m]))
            / sum by (plugin, method) (rate(cordis_plugin_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.plugin }}/{{ $labels.method }} fail"

      - alert: CordisHighFallbackRate
        expr: |
          sum by (plugin, method) (rate(cordis_plugin_calls_total{status="fallback"}[5m]))
            / sum by (plugin, method) (rate(cordis_plugin_calls_total[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Fallbacks answer {{ $value | humanizePercentage }} of calls to {{ $labels.plugin }}/{{ $labels.method }}"

      - alert: CordisContractViolated
        expr: sum by (plugin, method) (increase(cordis_plugin_contract_violations_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.plugin }}/{{ $labels.method }} gave an answer that breaks its contract"

      - alert: CordisSlowMethod
        expr: histogram_quantile(0.95, sum by (plugin, method, le) (rate(cordis_plugin_duration_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The P95 of {{ $labels.plugin }}/{{ $labels.method }} is {{ $value | humanizeDuration }}"

      - alert: CordisCallsQueueing
        expr: cordis_plugin_calls_queued > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Calls wait for {{ $labels.plugin }}; add replicas or raise max_concurrency"

      - alert: CordisPipelineFailing
        expr: |
          sum by (pipeline) (rate(cordis_pipeline_runs_total{status="error"}[5m]))
            / sum by (pipeline) (rate(cordis_pipeline_runs_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.pipeline }} fail"

      - alert: CordisLogLinesDropped
        expr: increase(cordis_log_lines_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Whatever reads the log of {{ $labels.instance }} is too slow, and lines were lost"
