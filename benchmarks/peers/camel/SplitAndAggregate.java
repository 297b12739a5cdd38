import com.zaxxer.hikari.HikariDataSource;
import java.util.ArrayList;
import java.util.Collections;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.camel.Exchange;
import org.apache.camel.ProducerTemplate;
import org.apache.camel.builder.RouteBuilder;
import org.apache.camel.impl.DefaultCamelContext;
import org.apache.camel.processor.aggregate.jdbc.JdbcAggregationRepository;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;

/**
 * Camel with its JDBC aggregation repository. Only the open group is durable: the order and its
 * lines are in memory. To keep it at its best, a group stores no more than a running total.
 */
public class SplitAndAggregate {
    static final int LINES = 400;
    static final Semaphore finished = new Semaphore(0);
    static final AtomicLong cents = new AtomicLong();

    public static void main(String[] arguments) throws Exception {
        int orders = Integer.parseInt(arguments[1]), threads = Integer.parseInt(arguments[2]);
        var database = new HikariDataSource();
        database.setJdbcUrl(arguments[0]);
        try (var connection = database.getConnection()) {
            for (var table : new String[] {"groups", "groups_completed"}) {
                connection.createStatement().execute(
                    "create table " + table + " (id text primary key, exchange bytea not null, version bigint not null)");
            }
        }
        var repository = new JdbcAggregationRepository(new DataSourceTransactionManager(database), "groups", database);
        var camel = new DefaultCamelContext();
        camel.addRoutes(new RouteBuilder() {
            public void configure() {
                errorHandler(noErrorHandler());
                from("direct:orders").split(body()).stopOnException().to("direct:lines");
                from("direct:lines")
                    .process(line -> line.getIn().setBody(5L * line.getIn().getBody(Integer.class)))
                    .aggregate(header("order"), SplitAndAggregate::add)
                    .aggregationRepository(repository).completionSize(LINES)
                    .process(group -> {
                        cents.addAndGet(group.getIn().getBody(Long.class));
                        finished.release();
                    });
            }
        });
        camel.start();
        var sender = camel.createProducerTemplate();
        run(sender, "warm-up ", orders, threads);
        cents.set(0);
        long began = System.nanoTime();
        run(sender, "order ", orders, threads);
        System.out.println((System.nanoTime() - began) / 1e9 + " " + cents.get());
        System.exit(0);
    }

    static Exchange add(Exchange group, Exchange line) {
        if (group == null) return line;
        group.getIn().setBody(group.getIn().getBody(Long.class) + line.getIn().getBody(Long.class));
        return group;
    }

    static void run(ProducerTemplate sender, String prefix, int orders, int threads) throws Exception {
        var senders = Executors.newFixedThreadPool(threads);
        for (int number = 0; number < orders; number++) {
            var order = prefix + number;
            var lines = new ArrayList<>(Collections.nCopies(LINES, 1));
            senders.execute(() -> sender.sendBodyAndHeader("direct:orders", lines, "order", order));
        }
        finished.acquire(orders);
    }
}
