apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      # The scrape interval. Grafana takes rates over four times this, and its default of 15 s would blur the steps.
      timeInterval: 1s
