# Each edge's admin port must listen where Prometheus can reach it: `admin = "10.0.0.11:8790"`.
# To scrape it by a name other than its machine's own, list that in the edge's `admin_hosts`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: forestall
    static_configs:
      - targets: ["127.0.0.1:8790"]
