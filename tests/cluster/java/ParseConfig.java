import java.io.StringReader;
import java.util.Properties;
import org.apache.zookeeper.server.quorum.flexible.QuorumMaj;

/** Reads the text of /zookeeper/config as Curator does, and prints each member's addresses. */
final class ParseConfig {
    public static void main(String[] arguments) throws Exception {
        var properties = new Properties();
        properties.load(new StringReader(arguments[0]));
        for (var member : new QuorumMaj(properties).getAllMembers().values()) {
            int client = member.clientAddr == null ? 0 : member.clientAddr.getPort();
            System.out.println(member.id + " " + member.addr.getOne().getPort() + " " + client);
        }
    }
}
