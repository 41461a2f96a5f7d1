"""One module for each Grafana dashboard."""
