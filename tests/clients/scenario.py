"""Runs the scenarios in java/."""

from pathlib import Path

SCENARIO = Path(__file__).parent / "java/Scenario.java"


def start_scenario(rig, servers, name):
    return rig.java(SCENARIO, servers.address, name)
