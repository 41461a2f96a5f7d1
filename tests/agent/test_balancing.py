"""Backends register, and a template keeps real nginx's upstream equal to them."""

from harness import free_port, http, require, wait_for

UPSTREAM = """upstream web {
{% for backend in children("/services/web") %}  server {{ backend.data }}; # {{ backend.name }}
{% endfor %}}
"""


def start_nginx(rig, home, body):
    temporary = "".join(
        f"{kind}_temp_path {home};" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    )
    config = (
        f"daemon off; pid {home}/pid; events {{}} http {{ access_log off; {temporary} {body} }}"
    )
    (home / "nginx.conf").write_text(config)
    argv = [require("/usr/sbin/nginx", "nginx-light"), "-e", "stderr", "-c", home / "nginx.conf"]
    nginx = rig.spawn(*argv)
    # A reload finds nginx by this file.
    wait_for(lambda: (home / "pid").read_text())
    return nginx, argv


def start_backend(rig, server):
    agent, port = rig.agent(server), free_port()
    block = f"server {{ listen 127.0.0.1:{port}; return 200 {agent.host}; }}"
    nginx, _ = start_nginx(rig, agent.home, block)
    health = {"http": f"http://127.0.0.1:{port}/", "stable": "0s"}
    registration = {"path": "/services/web", "data": f"127.0.0.1:{port}", "health": health}
    agent.settings |= {"mirror": [], "register": [registration], "session_timeout": "2s"}
    return agent.start(), nginx


def test_round_robin_follows_the_backends(rig, server):
    balancer, port = rig.agent(server), free_port()
    (balancer.home / "upstream.j2").write_text(UPSTREAM)
    (upstream := balancer.home / "upstream.conf").write_text("upstream web { server 127.0.0.1:1; }")
    block = f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://web; }} }}"
    _, nginx = start_nginx(rig, balancer.home, f"include {upstream}; {block}")
    template = {"file": "upstream.j2", "dest": upstream, "command": [*nginx, "-s", "reload"]}
    balancer.settings |= {"mirror": [], "template": [template | {"min_interval": "0s"}]}
    balancer.start()

    def serves_evenly(*agents):
        answers = sorted(http(f"http://127.0.0.1:{port}/").text for _ in range(2 * len(agents)))
        listed = upstream.read_text().count("server ")
        return answers == sorted(2 * [agent.host for agent in agents]) and listed == len(agents)

    (first, _), (second, its_nginx), (third, _) = (start_backend(rig, server) for _ in range(3))
    wait_for(lambda: serves_evenly(first, second, third))
    its_nginx.kill()
    wait_for(lambda: serves_evenly(first, third), "an unhealthy backend to leave")
    third.kill()
    wait_for(lambda: serves_evenly(first), "a dead host to leave")
    its_nginx.launch()
    wait_for(lambda: serves_evenly(first, second), "a backend to come back")

    second.stop()
    wait_for(lambda: serves_evenly(first))
    first.stop()
    wait_for(lambda: balancer.metrics()("paddock_agent_state", state="held"))
    assert first.host in upstream.read_text(), "an empty list is never rendered"
