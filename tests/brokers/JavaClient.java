import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Reads COUNT records from TOPIC, and writes each one's key and partition back with Java's partitioner. */
public class JavaClient {
    public static void main(String[] args) {
        String servers = args[0], topic = args[1];
        int count = Integer.parseInt(args[2]);
        Map<String, Object> settings =
                Map.of("bootstrap.servers", servers, "group.id", topic, "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
                var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            consumer.subscribe(List.of(topic));
            while (count > 0) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    var id = record.headers().lastHeader("ce_id");
                    if (id != null) {
                        String body = "[%d]".formatted(record.partition());
                        producer.send(new ProducerRecord<>(topic, record.key(), body));
                        count--;
                    }
                }
            }
        }
    }
}
