# Scrapes a server and an agent on this host, such as those of `paddock dev`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: paddock-server
    static_configs:
      - targets: ["127.0.0.1:8080"]
  - job_name: paddock-agent
    static_configs:
      - targets: ["127.0.0.1:9142"]
