# For a Prometheus on the Compose network. A service's name resolves to each of its replicas.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [rules.yml]
scrape_configs:
  - job_name: workers
    dns_sd_configs:
      - {names: [worker], type: A, port: 4002, refresh_interval: 15s}
  - job_name: watchdog # It needs WATCHDOG_LISTEN=0.0.0.0:4003.
    static_configs:
      - targets: ["watchdog:4003"]
    # authorization: {credentials_file: /run/secrets/watchdog_token}
