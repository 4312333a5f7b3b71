package doppel.application;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.ProducerRecord;

/** An idempotent producer that writes a range of numbers. */
final class Writer extends Worker {
  Writer(JsonNode command) {
    super(command);
  }

  @Override
  void work() throws Exception {
    try (var producer = producer(Map.of("compression.type", "zstd"))) {
      List<Future<?>> sent = new ArrayList<>();
      for (int n = number("start"); n < number("end"); n++) {
        int partition = n % number("partitions");
        sent.add(producer.send(new ProducerRecord<>(text("topic"), partition, null, "" + n)));
      }
      for (Future<?> result : sent) {
        result.get();
      }
    }
  }
}
