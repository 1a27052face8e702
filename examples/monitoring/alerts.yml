# Alert rules for Prometheus. The thresholds are a start; set them from your own traffic.
groups:
  - name: forestall
    rules:
      - alert: ForestallEdgeDown
        expr: up{job="forestall"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus"

      - alert: ForestallServerErrors
        expr: |
          sum by (instance) (rate(forestall_responses_total{class="5xx"}[5m]))
            / sum by (instance) (rate(forestall_responses_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} answers {{ $value | humanizePercentage }} of requests with a 5xx"

      - alert: ForestallSlow
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(forestall_request_duration_seconds_bucket[5m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes over a second for one request in a hundred"

      - alert: ForestallOriginDown
        expr: min by (origin) (forestall_origin_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "At least one edge cannot use the origin {{ $labels.origin }}"

      # Stale responses can hide these from clients, and so from ForestallServerErrors.
      - alert: ForestallOriginErrors
        expr: rate(forestall_origin_5xx_responses_total[5m]) / rate(forestall_origin_requests_total[5m]) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Origins answer {{ $value | humanizePercentage }} of the requests from {{ $labels.instance }} with a 5xx"

      - alert: ForestallCertificateExpiring
        expr: min by (name) (forestall_certificate_expiry_seconds) - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The certificate for {{ $labels.name }} expires within a week"

      - alert: ForestallReloadFailed
        expr: forestall_last_reload_failed == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its new settings and runs the old ones; see its log"

      - alert: ForestallLimitReached
        expr: rate(forestall_limit_refusals_total[5m]) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing clients by the limit {{ $labels.limit }}"

      - alert: ForestallDiskFailing
        expr: increase(forestall_disk_errors_total[15m]) + increase(forestall_disk_damage_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The cache's disk on {{ $labels.instance }} is full or failing"

      - alert: ForestallFilterUnavailable
        expr: forestall_filters_unavailable > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A filter on {{ $labels.instance }} lets every request pass"

      - alert: ForestallIdFilterWrong
        expr: increase(forestall_id_wrong_absent_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The set {{ $labels.set }} called an id absent that the origin has; see /ids on {{ $labels.instance }}"

      - alert: ForestallFleetCutOff
        expr: forestall_fleet_current == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} hears no purges, so it refetches whatever is older than max_lag"

      - alert: ForestallPurgesUnsent
        expr: min_over_time(forestall_fleet_unsent[1m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds purges that NATS has not stored; do not stop it"

      - alert: ForestallCacheDropped
        expr: increase(forestall_fleet_cache_drops_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} lost track of purges and dropped its cache; see its log"
