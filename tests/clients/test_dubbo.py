"""Apache Dubbo, with the server as its registry."""

import sys
from pathlib import Path

from harness import free_port

APP = Path(__file__).with_name("dubbo_app.py")


def test_a_consumer_discovers_and_calls_a_provider(rig, server, zk):
    port = free_port()
    rig.spawn(sys.executable, APP, server.address, port).wait_for_log("providing")
    [provider] = zk.get_children("/dubbo/org.example.LockService/providers")
    assert str(port) in provider

    consumer = rig.spawn(sys.executable, APP, server.address)
    consumer.send("paddock")
    consumer.wait_for_log(f"hello paddock from {port}")
