import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.cache.ChildData;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.cache.NodeCache;
import org.apache.curator.framework.recipes.cache.PathChildrenCache;
import org.apache.curator.framework.recipes.cache.TreeCache;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreV2;
import org.apache.curator.x.discovery.ServiceDiscovery;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;
import org.apache.curator.x.discovery.ServiceInstance;

/** Curator's recipes. */
final class Recipes {
    static void mutex() throws Exception {
        var orders = new Orders();
        Scenario.inParallel(8, thread -> {
            var lock = new InterProcessMutex(Scenario.curator(), "/locks/orders");
            for (int round = 0; round < 10; round++) {
                lock.acquire();
                orders.draw();
                lock.release();
            }
        });
        Scenario.equal(80, orders.count());
    }

    static void readWriteLock() throws Exception {
        var one = new InterProcessReadWriteLock(Scenario.curator(), "/rw");
        var two = new InterProcessReadWriteLock(Scenario.curator(), "/rw");
        one.readLock().acquire();
        two.readLock().acquire();
        two.readLock().release();
        assert !two.writeLock().acquire(200, TimeUnit.MILLISECONDS);
        one.readLock().release();
        two.writeLock().acquire();
        assert !one.readLock().acquire(200, TimeUnit.MILLISECONDS);
    }

    static void semaphore() throws Exception {
        var inside = new AtomicInteger();
        Scenario.inParallel(6, thread -> {
            var semaphore = new InterProcessSemaphoreV2(Scenario.curator(), "/pool", 2);
            for (int round = 0; round < 5; round++) {
                var lease = semaphore.acquire();
                assert inside.incrementAndGet() <= 2;
                Thread.sleep(10);
                inside.decrementAndGet();
                lease.close();
            }
        });
    }

    static void leaderLatch() throws Exception {
        List<LeaderLatch> latches = new ArrayList<>();
        for (String id : List.of("a", "b", "c")) {
            var latch = new LeaderLatch(Scenario.curator(), "/leader", id);
            latch.start();
            latches.add(latch);
            Scenario.eventually(() -> latch.getOurPath() != null);
        }
        while (!latches.isEmpty()) {
            latches.get(0).await();
            Scenario.equal(latches.get(0).getId(), latches.get(latches.size() - 1).getLeader().getId());
            Scenario.equal(1L, latches.stream().filter(LeaderLatch::hasLeadership).count());
            latches.remove(0).close();
        }
    }

    @SuppressWarnings("deprecation")
    static void caches() throws Exception {
        CuratorFramework editor = Scenario.curator();
        CuratorFramework client = Scenario.curator();
        String path = "/app/db";
        var node = new NodeCache(client, path);
        var children = new PathChildrenCache(client, "/app", true);
        var tree = new TreeCache(client, "/app");
        var cache = CuratorCache.build(client, "/app");
        node.start();
        children.start();
        tree.start();
        cache.start();
        List<Callable<ChildData>> views = List.of(
                node::getCurrentData,
                () -> children.getCurrentData(path),
                () -> tree.getCurrentData(path),
                () -> cache.get(path).orElse(null));

        for (String value : List.of("created", "changed")) {
            editor.create().orSetData().creatingParentsIfNeeded().forPath(path, value.getBytes());
            for (var view : views) {
                Scenario.eventually(() -> view.call() != null && value.equals(new String(view.call().getData())));
            }
        }
        editor.delete().forPath(path);
        for (var view : views) {
            Scenario.eventually(() -> view.call() == null);
        }
    }

    static void discovery() throws Exception {
        var provider = discovery(Scenario.curator()).serviceProviderBuilder().serviceName("api").build();
        provider.start();
        CuratorFramework leaving = Scenario.curator();
        discovery(leaving).registerService(instance(1));
        discovery(Scenario.curator()).registerService(instance(2));
        Scenario.eventually(() -> provider.getAllInstances().size() == 2);
        Scenario.equal(Set.of(1, 2), Set.of(provider.getInstance().getPort(), provider.getInstance().getPort()));
        leaving.close();
        Scenario.eventually(() -> provider.getAllInstances().size() == 1);
        Scenario.equal(2, provider.getInstance().getPort());
    }

    /** Keeps a mutex busy beside a latch and a cache until a line comes, while the test kills servers. */
    static void throughFailovers() throws Exception {
        CuratorFramework client = Scenario.curator();
        long session = client.getZookeeperClient().getZooKeeper().getSessionId();
        var latch = new LeaderLatch(client, "/leader");
        latch.start();
        latch.await();
        client.create().forPath("/count");
        var cache = CuratorCache.build(client, "/count");
        cache.start();

        var orders = new Orders();
        var stop = new AtomicBoolean();
        Scenario.inParallel(5, thread -> {
            if (thread == 0) {
                new BufferedReader(new InputStreamReader(System.in)).readLine();
                stop.set(true);
            }
            CuratorFramework own = Scenario.curator();
            var lock = new InterProcessMutex(own, "/locks/orders");
            while (!stop.get()) {
                lock.acquire();
                orders.draw();
                own.setData().forPath("/count", ("" + orders.count()).getBytes());
                lock.release();
            }
        });

        client.setData().forPath("/count", "done".getBytes());
        Scenario.eventually(() -> "done".equals(new String(cache.get("/count").get().getData())));
        Scenario.eventually(latch::hasLeadership);
        Scenario.equal(session, client.getZookeeperClient().getZooKeeper().getSessionId());
    }

    /** Curator takes its list of servers from /zookeeper/config. */
    static void learnsTheEnsemble() throws Exception {
        CuratorFramework client = Scenario.curator();
        Scenario.eventually(() -> client.getZookeeperClient().getCurrentConnectionString().contains(","));
        System.out.println("servers " + client.getZookeeperClient().getCurrentConnectionString());
    }

    private static ServiceDiscovery<Void> discovery(CuratorFramework client) throws Exception {
        var discovery = ServiceDiscoveryBuilder.builder(Void.class).client(client).basePath("/services").build();
        discovery.start();
        return discovery;
    }

    private static ServiceInstance<Void> instance(int port) throws Exception {
        return ServiceInstance.<Void>builder().name("api").address("127.0.0.1").port(port).build();
    }
}
