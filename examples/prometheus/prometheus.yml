# The alert rules tell agents from the hub by these job names.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: hangwatch-agent
    static_configs:
      - targets: ["127.0.0.1:9410"]
  - job_name: hangwatch-hub
    static_configs:
      - targets: ["127.0.0.1:9411"]
