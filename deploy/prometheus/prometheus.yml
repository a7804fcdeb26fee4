global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: cordis
    static_configs:
      - targets: ["127.0.0.1:8080"]
    # A gateway that has an `auth` section, or listens beyond loopback, needs a key:
    # authorization: {credentials_file: /etc/prometheus/cordis.key}
