import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.FileReader;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Runs an embedded engine for each PROPERTIES file, and writes its records to SERVERS as Kafka Connect would. */
public class Debezium {
    public static void main(String[] args) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0]);
        var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        for (int index = 1; index < args.length; index++) {
            var properties = new Properties();
            properties.load(new FileReader(args[index]));
            var engine = DebeziumEngine.create(Json.class)
                    .using(properties)
                    .using((isSuccess, message, error) -> {
                        System.err.println("The engine has stopped: " + message);
                        Runtime.getRuntime().halt(1);
                    })
                    .notifying(event -> producer.send(new ProducerRecord<>(event.destination(), event.key(), event.value())))
                    .build();
            new Thread(engine).start();
        }
    }
}
