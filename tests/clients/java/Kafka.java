import static org.apache.zookeeper.CreateMode.EPHEMERAL;
import static org.apache.zookeeper.CreateMode.PERSISTENT;
import static org.apache.zookeeper.ZooDefs.Ids.OPEN_ACL_UNSAFE;

import java.util.List;
import java.util.Set;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.KeeperException.Code;
import org.apache.zookeeper.Op;
import org.apache.zookeeper.OpResult.SetDataResult;
import org.apache.zookeeper.WatchedEvent;
import org.apache.zookeeper.Watcher.Event.EventType;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.data.Stat;

/** The calls that Kafka's brokers make to register and to elect their controller. */
final class Kafka {
    private final int id;
    private final ZooKeeper client = Scenario.connect("/kafka");
    private final LinkedBlockingQueue<WatchedEvent> events = new LinkedBlockingQueue<>();
    private int epochVersion = -1;

    private Kafka(int id) throws Exception {
        this.id = id;
        String path = "/brokers/ids/" + id;
        var results = client.multi(List.of(
                Op.create(path, null, OPEN_ACL_UNSAFE, EPHEMERAL), Op.setData(path, "{}".getBytes(), 0)));
        // A broker's epoch is its node's czxid.
        Stat stat = ((SetDataResult) results.get(1)).getStat();
        assert stat.getCzxid() > 0 && stat.getEphemeralOwner() == client.getSessionId();
    }

    static void controllerFailover() throws Exception {
        ZooKeeper admin = Scenario.connect();
        for (String path : List.of("", "/brokers", "/brokers/ids", "/controller_epoch")) {
            Scenario.create(admin, "/kafka" + path, "0", PERSISTENT);
        }
        var brokers = List.of(new Kafka(0), new Kafka(1), new Kafka(2));
        Scenario.fails(Code.NODEEXISTS, () -> new Kafka(1));

        Kafka first = elect(brokers, "1");
        first.writeAsController(first.epochVersion);
        first.client.close();
        var survivors = brokers.stream().filter(broker -> broker != first).toList();
        for (Kafka broker : survivors) {
            Scenario.equal(EventType.NodeDeleted, Scenario.next(broker.events).getType());
        }

        Kafka second = elect(survivors, "2");
        second.writeAsController(second.epochVersion);
        Scenario.fails(Code.BADVERSION, () -> second.writeAsController(first.epochVersion));
        Scenario.equal(
                Set.copyOf(survivors.stream().map(broker -> "" + broker.id).toList()),
                Set.copyOf(second.client.getChildren("/brokers/ids", false)));
    }

    private static Kafka elect(List<Kafka> brokers, String expectedEpoch) throws Exception {
        Scenario.inParallel(brokers.size(), index -> brokers.get(index).stand());
        var winners = brokers.stream().filter(broker -> broker.epochVersion >= 0).toList();
        Scenario.equal(1, winners.size());
        Scenario.equal(expectedEpoch, new String(winners.get(0).client.getData("/controller_epoch", false, null)));
        return winners.get(0);
    }

    private void stand() throws Exception {
        var stat = new Stat();
        int epoch = Integer.parseInt(new String(client.getData("/controller_epoch", false, stat))) + 1;
        try {
            var results = client.multi(List.of(
                    Op.create("/controller", ("{\"brokerid\":" + id + "}").getBytes(), OPEN_ACL_UNSAFE, EPHEMERAL),
                    Op.setData("/controller_epoch", ("" + epoch).getBytes(), stat.getVersion())));
            epochVersion = ((SetDataResult) results.get(1)).getStat().getVersion();
        } catch (KeeperException.NodeExistsException lost) {
            assert client.exists("/controller", events::add) != null;
        }
    }

    private void writeAsController(int version) throws Exception {
        client.multi(List.of(Op.check("/controller_epoch", version), Op.setData("/brokers", null, -1)));
    }
}
