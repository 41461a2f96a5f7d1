from grafana_foundation_sdk.builders.dashboard import Dashboard

from boards.panels import (
    MUST_BE_ONE,
    MUST_BE_ZERO,
    board,
    figure,
    graph,
    quantile,
    rate,
    traces,
)


def dashboard() -> Dashboard:
    down = "(1 - up == 1 and last_over_time(paddock_serving[1d]))"
    servers_only = "and on (instance) paddock_is_leader"
    disk_used = "1 - paddock_disk_free_bytes / paddock_disk_total_bytes"
    sync = "paddock_fsync_duration_seconds"
    latency = "paddock_request_duration_seconds"
    figures = [
        figure(
            "Leaders",
            "Without one nothing can be written.",
            "none",
            "sum(paddock_is_leader)",
            MUST_BE_ONE,
        ),
        figure(
            "Servers out",
            "Servers that are down or not serving.",
            "none",
            f"sum({down} or 1 - paddock_serving)",
            MUST_BE_ZERO,
        ),
        figure(
            "Diverged",
            "Replicas whose tree differs from the leader's.",
            "none",
            "sum(paddock_replica_diverged)",
            MUST_BE_ZERO,
        ),
        figure(
            "Worst lag",
            "Committed entries that a replica has not applied.",
            "none",
            "max(paddock_replication_lag_entries)",
            [(None, "green"), (1000, "orange"), (10_000, "red")],
        ),
        figure(
            "Slowest disk, p99",
            "Every write waits for a sync on a majority.",
            "s",
            f"max({quantile(0.99, sync, 'instance')})",
            [(None, "green"), (0.05, "orange"), (0.25, "red")],
        ),
        figure(
            "Fullest disk",
            "A server that cannot write its log stops.",
            "percentunit",
            f"max({disk_used})",
            [(None, "green"), (0.8, "orange"), (0.9, "red")],
        ),
    ]
    graphs = [
        graph(
            "Requests",
            "By operation.",
            "reqps",
            {"{{op}}": rate("paddock_requests_total", "op")},
            stacked=True,
        ),
        graph(
            "Results",
            "`no_node` and `node_exists` are everyday answers in most recipes.",
            "reqps",
            {"{{result}}": rate("paddock_requests_total", "result")},
            stacked=True,
        ),
        graph(
            "Latency, p99",
            "From reading a request to its reply; 0 when there were none.",
            "s",
            {"{{op}}": quantile(0.99, latency, "op")},
            traces(
                "slow requests", '{ resource.service.name = "paddock-server" && name = "request" }'
            ),
        ),
        graph(
            "Sync, p99",
            "How long the log takes to reach the disk.",
            "s",
            {"{{instance}}": quantile(0.99, sync, "instance")},
        ),
        graph(
            "Leader",
            "Which server leads.",
            "short",
            {"{{instance}}": "paddock_is_leader"},
            stacked=True,
        ),
        graph(
            "Lag",
            "Committed entries not yet applied.",
            "short",
            {"{{instance}}": "paddock_replication_lag_entries"},
        ),
        graph(
            "Znodes",
            "The size of the tree.",
            "short",
            {"all": "max(paddock_znodes)", "ephemeral": "max(paddock_ephemerals)"},
        ),
        graph(
            "Disk used",
            "Of the filesystem that holds the data directory.",
            "percentunit",
            {"{{instance}}": disk_used},
        ),
        graph(
            "Memory",
            "Resident memory, and the znode data within it.",
            "bytes",
            {
                "{{instance}}": f"process_resident_memory_bytes {servers_only}",
                "znode data": "max(paddock_data_bytes)",
            },
        ),
        graph(
            "CPU",
            "100% is one core.",
            "percentunit",
            {"{{instance}}": f"rate(process_cpu_seconds_total[$__rate_interval]) {servers_only}"},
        ),
        graph(
            "Sequence numbers used",
            "The parent nearest to its limit of 2^31. `paddock doctor` names it.",
            "percentunit",
            {"used": "max(paddock_sequence_used_ratio)"},
        ),
        graph(
            "Spans dropped",
            "The collector is slow or down; serving is not affected.",
            "ops",
            {"{{instance}}": f"{rate('paddock_spans_dropped_total', 'instance')} {servers_only}"},
        ),
    ]
    return board("cluster", "Leadership, replication, requests and disks.", figures, graphs)
