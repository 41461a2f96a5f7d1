import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.retry.RetryNTimes;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.Watcher.Event.KeeperState;
import org.apache.zookeeper.ZooDefs.Ids;
import org.apache.zookeeper.ZooKeeper;

/** `Scenario SERVERS Class.method` runs one scenario, and exits with 0 if it held. */
final class Scenario {
    static final int PATIENCE_SECONDS = 60;
    static String servers;

    interface Action {
        void run() throws Exception;
    }

    interface Task {
        void run(int index) throws Exception;
    }

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        servers = arguments[0];
        String[] name = arguments[1].split("\\.");
        Class.forName(name[0]).getDeclaredMethod(name[1]).invoke(null);
        Runtime.getRuntime().halt(0);
    }

    static ZooKeeper connect() throws Exception {
        return connect("");
    }

    static ZooKeeper connect(String chroot) throws Exception {
        var connected = new CountDownLatch(1);
        var client = new ZooKeeper(servers + chroot, 30_000, event -> {
            if (event.getState() == KeeperState.SyncConnected) {
                connected.countDown();
            }
        });
        assert connected.await(PATIENCE_SECONDS, TimeUnit.SECONDS) : "no connection";
        return client;
    }

    static CuratorFramework curator() throws Exception {
        var client = CuratorFrameworkFactory.newClient(servers, 30_000, 15_000, new RetryNTimes(100, 100));
        client.start();
        assert client.blockUntilConnected(PATIENCE_SECONDS, TimeUnit.SECONDS) : "no connection";
        return client;
    }

    static String create(ZooKeeper client, String path, String data, CreateMode mode) throws Exception {
        return client.create(path, data.getBytes(), Ids.OPEN_ACL_UNSAFE, mode);
    }

    static void equal(Object expected, Object actual) {
        assert Objects.equals(expected, actual) : "expected " + expected + ", got " + actual;
    }

    static void fails(KeeperException.Code code, Action action) throws Exception {
        try {
            action.run();
        } catch (KeeperException error) {
            equal(code, error.code());
            return;
        }
        throw new AssertionError("expected " + code);
    }

    static void eventually(Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(PATIENCE_SECONDS);
        while (!condition.call()) {
            assert System.nanoTime() < deadline : "it never happened";
            Thread.sleep(10);
        }
    }

    static <T> T next(BlockingQueue<T> queue) throws Exception {
        return Objects.requireNonNull(queue.poll(PATIENCE_SECONDS, TimeUnit.SECONDS), "nothing came");
    }

    static void inParallel(int threads, Task task) throws Exception {
        List<Callable<Void>> calls = new ArrayList<>();
        for (int index = 0; index < threads; index++) {
            int own = index;
            calls.add(() -> {
                task.run(own);
                return null;
            });
        }
        for (var result : Executors.newCachedThreadPool().invokeAll(calls)) {
            result.get();
        }
    }
}
