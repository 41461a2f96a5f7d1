# Goes in Grafana's provisioning/datasources/, if it has no Prometheus or Tempo source yet.
apiVersion: 1
datasources:
  - name: Paddock metrics
    uid: paddock-metrics
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      timeInterval: 15s
  - name: Paddock traces
    uid: paddock-traces
    type: tempo
    access: proxy
    url: http://127.0.0.1:3200
