import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.barriers.DistributedDoubleBarrier;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.leader.LeaderSelector;
import org.apache.curator.framework.recipes.leader.LeaderSelectorListenerAdapter;
import org.apache.curator.framework.recipes.locks.InterProcessLock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreMutex;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreV2;
import org.apache.curator.framework.recipes.nodes.GroupMember;
import org.apache.curator.framework.recipes.nodes.PersistentNode;
import org.apache.curator.framework.recipes.queue.SimpleDistributedQueue;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;
import org.apache.curator.x.discovery.ServiceInstance;
import org.apache.curator.x.discovery.ServiceType;
import org.apache.zookeeper.CreateMode;

/**
 * Curator clients under a test's control. The line `NAME RECIPE PATH` starts one, which prints its
 * session and then `NAME holds`; the line `NAME` makes it let go.
 */
final class Contenders {
    static void obey() throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        ExecutorService threads = Executors.newCachedThreadPool();
        Map<String, CountDownLatch> releases = new HashMap<>();
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] words = line.split(" ");
            if (words.length == 1) {
                releases.get(words[0]).countDown();
                continue;
            }
            var release = new CountDownLatch(1);
            releases.put(words[0], release);
            threads.execute(() -> {
                try {
                    contend(words[0], words[1], words[2], release);
                } catch (Exception failure) {
                    throw new AssertionError(failure);
                }
            });
        }
    }

    private static void contend(String name, String recipe, String path, CountDownLatch release)
            throws Exception {
        CuratorFramework client = Scenario.curator();
        System.out.println(String.format(
                "%s session %#x", name, client.getZookeeperClient().getZooKeeper().getSessionId()));
        AutoCloseable held = take(client, name, recipe, path);
        System.out.println(name + " holds");
        release.await();
        held.close();
    }

    private static AutoCloseable take(CuratorFramework client, String name, String recipe, String path)
            throws Exception {
        return switch (recipe) {
            case "mutex" -> acquire(new InterProcessMutex(client, path));
            case "read" -> acquire(new InterProcessReadWriteLock(client, path).readLock());
            case "write" -> acquire(new InterProcessReadWriteLock(client, path).writeLock());
            case "downgrade" -> {
                var lock = new InterProcessReadWriteLock(client, path);
                try (var writing = acquire(lock.writeLock())) {
                    yield acquire(lock.readLock());
                }
            }
            case "semaphore-mutex" -> acquire(new InterProcessSemaphoreMutex(client, path));
            case "semaphore-of-2" -> new InterProcessSemaphoreV2(client, path, 2).acquire();
            case "latch" -> latch(client, name, path);
            case "selector" -> select(client, name, path);
            case "impatient-semaphore" -> {
                assert !new InterProcessSemaphoreMutex(client, path).acquire(1, TimeUnit.SECONDS);
                yield client;
            }
            case "look-alikes" -> lookAlikes(client, path);
            default -> throw new IllegalArgumentException(recipe);
        };
    }

    private static AutoCloseable acquire(InterProcessLock lock) throws Exception {
        lock.acquire();
        return lock::release;
    }

    private static AutoCloseable latch(CuratorFramework client, String name, String path) throws Exception {
        var latch = new LeaderLatch(client, path, name);
        latch.start();
        latch.await();
        return latch;
    }

    private static AutoCloseable select(CuratorFramework client, String name, String path) throws Exception {
        var elected = new CountDownLatch(1);
        var resign = new CountDownLatch(1);
        var selector = new LeaderSelector(client, path, new LeaderSelectorListenerAdapter() {
            @Override
            public void takeLeadership(CuratorFramework leader) throws InterruptedException {
                elected.countDown();
                resign.await();
            }
        });
        selector.setId(name);
        selector.start();
        elected.await();
        return resign::countDown;
    }

    private static AutoCloseable lookAlikes(CuratorFramework client, String path) throws Exception {
        var discovery = ServiceDiscoveryBuilder.builder(Void.class).client(client).basePath(path).build();
        discovery.start();
        for (var type : new ServiceType[] {ServiceType.DYNAMIC, ServiceType.DYNAMIC_SEQUENTIAL}) {
            discovery.registerService(
                    ServiceInstance.<Void>builder().name("LockService").serviceType(type).build());
        }
        var node = new PersistentNode(client, CreateMode.EPHEMERAL_SEQUENTIAL, true, path + "/nodes/n", new byte[0]);
        node.start();
        assert node.waitForInitialCreate(Scenario.PATIENCE_SECONDS, TimeUnit.SECONDS);
        new GroupMember(client, path + "/group", "one").start();
        Scenario.eventually(() -> client.checkExists().forPath(path + "/group/one") != null);
        new SimpleDistributedQueue(client, path + "/queue").offer(new byte[0]);
        new DistributedDoubleBarrier(client, path + "/barrier", 1).enter();
        return client;
    }
}
