import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.LongSerializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Writes five steps to TOPIC under each of a long, a string, a long string and an Avro key. */
public class JavaKeys {
    public static void main(String[] args) {
        String topic = args[1];
        // Confluent's framing is a zero and the schema's id. Avro writes the long 21 as the byte 42.
        byte[] avro = ByteBuffer.allocate(6).put((byte) 0).putInt(7).put((byte) 42).array();
        List<byte[]> keys = List.of(
                new LongSerializer().serialize(topic, 255L),
                new StringSerializer().serialize(topic, "plain"),
                new StringSerializer().serialize(topic, "k".repeat(300)),
                avro);
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0]);
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new StringSerializer())) {
            for (int number = 0; number < 5; number++) {
                for (byte[] key : keys) {
                    var record = new ProducerRecord<>(topic, key, "{\"number\": %d}".formatted(number));
                    record.headers().add("trace", new byte[] {(byte) 255, 0}).add("padding", new byte[70_000]);
                    producer.send(record);
                }
            }
        }
    }
}
