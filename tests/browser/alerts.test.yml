# For `promtool test rules`. The edge `sound` must raise nothing.
rule_files:
  - ../../examples/monitoring/alerts.yml

tests:
  - interval: 1m
    input_series:
      - {series: 'forestall_responses_total{instance="sound",class="2xx"}', values: 0+1000x20}
      - {series: 'forestall_responses_total{instance="sound",class="5xx"}', values: 0+1x20}
      - {series: 'forestall_responses_total{instance="ill",class="2xx"}', values: 0+900x20}
      - {series: 'forestall_responses_total{instance="ill",class="5xx"}', values: 0+100x20}
      - {series: 'forestall_fleet_current{instance="sound"}', values: 1+0x14 0 1+0x5}
      - {series: 'forestall_fleet_current{instance="ill"}', values: 1+0x9 0+0x10}
      - {series: 'forestall_certificate_expiry_seconds{instance="sound",name="a"}', values: 5000000+0x70}
      - {series: 'forestall_certificate_expiry_seconds{instance="ill",name="b"}', values: 500000+0x70}
    alert_rule_test:
      - alertname: ForestallServerErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: ill, severity: critical}
            exp_annotations: {summary: ill answers 10% of requests with a 5xx}
      - alertname: ForestallFleetCutOff
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: ill, severity: critical}
            exp_annotations: {summary: "ill hears no purges, so it refetches whatever is older than max_lag"}
      - alertname: ForestallCertificateExpiring
        eval_time: 65m
        exp_alerts:
          - exp_labels: {name: b, severity: warning}
            exp_annotations: {summary: The certificate for b expires within a week}
