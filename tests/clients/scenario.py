"""Runs the scenarios in java/."""

from pathlib import Path


def start_scenario(rig, servers, name):
    return rig.java(Path(__file__).parent / "java/Scenario.java", servers.address, name)
