"""Measures Paddock beside Apache ZooKeeper in one run."""
