# Goes in Grafana's provisioning/dashboards/. `path` is wherever the JSON files are.
apiVersion: 1
providers:
  - name: paddock
    folder: Paddock
    type: file
    options:
      path: /usr/share/paddock/dashboards
