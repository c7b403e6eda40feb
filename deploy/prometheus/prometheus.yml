global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alert for a gateway that is down looks for this job's name.
  - job_name: evenkeel
    static_configs:
      - targets: ["127.0.0.1:8080"]
    # A gateway with client keys needs a key from its `monitor_keys_env` here.
    # authorization:
    #   credentials_file: /etc/prometheus/evenkeel.key
