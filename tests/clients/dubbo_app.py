"""`dubbo_app.py REGISTRY PORT` provides a service; with no port it calls one for each line read."""

import sys
import threading

import dubbo
from dubbo.configs import ReferenceConfig, RegistryConfig, ServiceConfig
from dubbo.proxy.handlers import RpcMethodHandler, RpcServiceHandler

SERVICE = "org.example.LockService"


def provide(application: dubbo.Dubbo, port: int) -> None:
    def greet(name: bytes) -> bytes:
        return b"hello %s from %d" % (name, port)

    handler = RpcServiceHandler(SERVICE, [RpcMethodHandler.unary(greet, method_name="greet")])
    application.create_server(ServiceConfig(handler, host="127.0.0.1", port=port)).start()
    print("providing", flush=True)
    threading.Event().wait()


def consume(application: dubbo.Dubbo) -> None:
    greet = application.create_client(ReferenceConfig("tri", SERVICE)).unary("greet")
    for line in sys.stdin:
        print(greet(line.strip().encode()).decode(), flush=True)


application = dubbo.Dubbo(registry_config=RegistryConfig.from_url(f"zookeeper://{sys.argv[1]}"))
if len(sys.argv) > 2:
    provide(application, int(sys.argv[2]))
else:
    consume(application)
