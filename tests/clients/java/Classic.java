import static org.apache.zookeeper.CreateMode.EPHEMERAL;
import static org.apache.zookeeper.CreateMode.EPHEMERAL_SEQUENTIAL;
import static org.apache.zookeeper.CreateMode.PERSISTENT;
import static org.apache.zookeeper.CreateMode.PERSISTENT_SEQUENTIAL;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.IntStream;
import org.apache.zookeeper.KeeperException.NodeExistsException;
import org.apache.zookeeper.WatchedEvent;
import org.apache.zookeeper.ZooKeeper;

/** The uses of docs/recipes.md, with the plain Java client. */
final class Classic {
    static void config() throws Exception {
        ZooKeeper editor = Scenario.connect();
        ZooKeeper service = Scenario.connect();
        var changes = new LinkedBlockingQueue<WatchedEvent>();
        Scenario.create(editor, "/config", "pool=0", PERSISTENT);
        for (int pool = 0; pool < 20; pool++) {
            Scenario.equal("pool=" + pool, new String(service.getData("/config", changes::add, null)));
            editor.setData("/config", ("pool=" + (pool + 1)).getBytes(), pool);
            Scenario.equal("/config", Scenario.next(changes).getPath());
        }
    }

    static void queueLock() throws Exception {
        Scenario.create(Scenario.connect(), "/lock", "", PERSISTENT);
        var orders = new Orders();
        Scenario.inParallel(20, thread -> {
            ZooKeeper client = Scenario.connect();
            for (int round = 0; round < 5; round++) {
                String node = Scenario.create(client, "/lock/", "", EPHEMERAL_SEQUENTIAL);
                String name = node.substring("/lock/".length());
                String ahead;
                while ((ahead = new TreeSet<>(client.getChildren("/lock", false)).lower(name)) != null) {
                    awaitChange(client, "/lock/" + ahead);
                }
                orders.draw();
                client.delete(node, -1);
            }
        });
        Scenario.equal(100, orders.count());
    }

    /** The calls that ZkClient makes for a lock that is one node, released by closing. */
    static void singleNodeLock() throws Exception {
        var orders = new Orders();
        Scenario.inParallel(100, thread -> {
            ZooKeeper client = Scenario.connect();
            while (!tryCreate(client, "/lock")) {
                awaitChange(client, "/lock");
            }
            orders.draw();
            client.close();
        });
        Scenario.equal(100, orders.count());
    }

    static void uniqueIds() throws Exception {
        Scenario.create(Scenario.connect(), "/ids", "", PERSISTENT);
        Set<Integer> ids = ConcurrentHashMap.newKeySet();
        Scenario.inParallel(10, thread -> {
            ZooKeeper client = Scenario.connect();
            for (int round = 0; round < 30; round++) {
                String node = Scenario.create(client, "/ids/id-", "", PERSISTENT_SEQUENTIAL);
                client.delete(node, -1);
                ids.add(Integer.parseInt(node.substring("/ids/id-".length())));
            }
        });
        Scenario.equal(Set.copyOf(IntStream.range(0, 300).boxed().toList()), ids);
    }

    static void membership() throws Exception {
        ZooKeeper balancer = Scenario.connect();
        Scenario.create(balancer, "/servers", "", PERSISTENT);
        List<ZooKeeper> members = new ArrayList<>();
        for (String host : List.of("a", "b", "c")) {
            members.add(Scenario.connect());
            Scenario.create(members.get(members.size() - 1), "/servers/" + host, host, EPHEMERAL);
        }
        var changes = new LinkedBlockingQueue<WatchedEvent>();
        Scenario.equal("abcabc", roundRobin(balancer.getChildren("/servers", changes::add)));
        members.get(1).close();
        Scenario.next(changes);
        Scenario.equal("acacac", roundRobin(balancer.getChildren("/servers", changes::add)));
    }

    private static String roundRobin(List<String> hosts) {
        hosts.sort(null);
        return String.join("", IntStream.range(0, 6).mapToObj(n -> hosts.get(n % hosts.size())).toList());
    }

    private static boolean tryCreate(ZooKeeper client, String path) throws Exception {
        try {
            Scenario.create(client, path, "", EPHEMERAL);
            return true;
        } catch (NodeExistsException taken) {
            return false;
        }
    }

    private static void awaitChange(ZooKeeper client, String path) throws Exception {
        var changed = new CountDownLatch(1);
        if (client.exists(path, event -> changed.countDown()) != null) {
            changed.await();
        }
    }
}
