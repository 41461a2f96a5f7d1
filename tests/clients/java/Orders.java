import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** Draws order numbers so carelessly that two threads inside at once draw the same one. */
final class Orders {
    private final Set<Integer> drawn = ConcurrentHashMap.newKeySet();
    private volatile int last;

    void draw() throws InterruptedException {
        int number = last + 1;
        Thread.sleep(2);
        last = number;
        assert drawn.add(number) : "order " + number + " was drawn twice";
    }

    int count() {
        return drawn.size();
    }
}
