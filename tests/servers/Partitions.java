import java.util.HexFormat;
import org.apache.kafka.clients.producer.internals.BuiltInPartitioner;

class Partitions {
    public static void main(String[] arguments) {
        int count = Integer.parseInt(arguments[0]);
        for (int i = 1; i < arguments.length; i++)
            System.out.println(BuiltInPartitioner.partitionForKey(HexFormat.of().parseHex(arguments[i]), count));
    }
}
