import static org.apache.zookeeper.CreateMode.CONTAINER;
import static org.apache.zookeeper.CreateMode.EPHEMERAL;
import static org.apache.zookeeper.CreateMode.PERSISTENT;
import static org.apache.zookeeper.CreateMode.PERSISTENT_WITH_TTL;
import static org.apache.zookeeper.ZooDefs.Ids.CREATOR_ALL_ACL;
import static org.apache.zookeeper.ZooDefs.Ids.OPEN_ACL_UNSAFE;

import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.zookeeper.AddWatchMode;
import org.apache.zookeeper.KeeperException.Code;
import org.apache.zookeeper.Op;
import org.apache.zookeeper.OpResult.GetChildrenResult;
import org.apache.zookeeper.Watcher;
import org.apache.zookeeper.Watcher.Event.EventType;
import org.apache.zookeeper.Watcher.Event.KeeperState;
import org.apache.zookeeper.Watcher.WatcherType;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.data.Stat;

/** The parts of the Java client that the recipes leave out. */
final class Api {
    static void everyKindOfCall() throws Exception {
        ZooKeeper root = Scenario.connect();
        Scenario.create(root, "/app", "", PERSISTENT);
        ZooKeeper client = Scenario.connect("/app");
        client.addAuthInfo("digest", "alice:secret".getBytes());
        Scenario.equal("/private", client.create("/private", null, CREATOR_ALL_ACL, PERSISTENT));
        Scenario.fails(Code.NOAUTH, () -> root.getData("/app/private", false, null));
        Scenario.equal(2, client.whoAmI().size());

        Scenario.create(client, "/box", "", CONTAINER);
        client.create("/box/brief", null, OPEN_ACL_UNSAFE, PERSISTENT_WITH_TTL, new Stat(), 100);
        Scenario.eventually(() -> client.exists("/box", false) == null);

        Scenario.create(client, "/mine", "", EPHEMERAL);
        Scenario.equal(List.of("/app/mine"), client.getEphemerals());
        Scenario.equal(2, root.getAllChildrenNumber("/app"));
        var listing = (GetChildrenResult) root.multi(List.of(Op.getChildren("/app"))).get(0);
        Scenario.equal(Set.of("private", "mine"), Set.copyOf(listing.getChildren()));

        var events = new LinkedBlockingQueue<EventType>();
        client.getData("/mine", event -> events.add(event.getType()), null);
        client.removeAllWatches("/mine", WatcherType.Data, false);
        Scenario.equal(EventType.DataWatchRemoved, Scenario.next(events));
        Scenario.fails(Code.NOWATCHER, () -> client.removeAllWatches("/mine", WatcherType.Any, false));
    }

    static void asSaslUserBob() throws Exception {
        ZooKeeper client = Scenario.connect();
        client.create("/bobs", new byte[0], CREATOR_ALL_ACL, PERSISTENT);
        Scenario.equal("bob", client.getACL("/bobs", null).get(0).getId().getId());
    }

    /** The client sends its watches again, and hears of what it missed while it was away. */
    static void watchesAcrossAReconnect() throws Exception {
        ZooKeeper editor = Scenario.connect();
        ZooKeeper client = Scenario.connect();
        var events = new LinkedBlockingQueue<String>();
        var states = new LinkedBlockingQueue<KeeperState>();
        client.register(event -> states.add(event.getState()));
        Watcher watcher = event -> {
            if (event.getPath() != null) {
                events.add(event.getType() + " " + event.getPath());
            }
        };
        Scenario.create(editor, "/data", "", PERSISTENT);
        client.getData("/data", watcher, null);
        client.exists("/new", watcher);
        client.addWatch("/tree", watcher, AddWatchMode.PERSISTENT_RECURSIVE);

        // A request over the size limit costs the connection.
        Scenario.fails(Code.CONNECTIONLOSS, () -> client.setData("/data", new byte[2 << 20], -1));
        Scenario.equal(KeeperState.Disconnected, Scenario.next(states));
        editor.setData("/data", null, -1);
        Scenario.create(editor, "/new", "", PERSISTENT);
        var missed = new HashSet<>(List.of(Scenario.next(events), Scenario.next(events)));
        Scenario.equal(Set.of("NodeDataChanged /data", "NodeCreated /new"), missed);

        Scenario.create(client, "/tree", "", PERSISTENT);
        Scenario.equal("NodeCreated /tree", Scenario.next(events));
    }
}
