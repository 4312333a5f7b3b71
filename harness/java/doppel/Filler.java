package doppel;

import com.fasterxml.jackson.databind.JsonNode;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Fills a topic with JSON events for a benchmark. lz4 shrinks them to about half. */
final class Filler {
  /** The values repeat, but too far apart for a codec to notice. */
  private static final int DISTINCT_BYTES = 16 << 20;

  private static final String[] STATES = {"placed", "paid", "packed", "shipped", "returned"};

  private Filler() {}

  /** Spreads the records evenly over the partitions, and waits until all are stored. */
  static Void fill(JsonNode call) throws Exception {
    int valueBytes = call.get("valueBytes").asInt();
    Random random = new Random(1);
    byte[][] values = new byte[DISTINCT_BYTES / valueBytes | 1][];
    for (int i = 0; i < values.length; i++) {
      values[i] = event(random, valueBytes);
    }
    Map<String, Object> config = Driver.clientConfig(call);
    // A batch then leaves only when it is full.
    config.put("linger.ms", "30000");
    config.put("max.request.size", "8388608");
    AtomicReference<Exception> failure = new AtomicReference<>();
    Callback noteFailure = (metadata, error) -> failure.compareAndSet(null, error);
    String topic = call.get("topic").asText();
    int partitions = call.get("partitions").asInt();
    long records = call.get("records").asLong();
    try (var producer =
        new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
      for (long i = 0; i < records && failure.get() == null; i++) {
        byte[] value = values[(int) (i % values.length)];
        producer.send(
            new ProducerRecord<>(topic, (int) (i % partitions), null, value), noteFailure);
      }
    }
    if (failure.get() != null) {
      throw failure.get();
    }
    return null;
  }

  /** An order with as many lines as fit, padded with spaces. */
  private static byte[] event(Random random, int bytes) {
    var text = new StringBuilder("{\"order\":\"").append(Long.toHexString(random.nextLong()));
    text.append("\",\"customer\":").append(random.nextInt(10_000_000));
    text.append(",\"state\":\"").append(STATES[random.nextInt(STATES.length)]);
    text.append("\",\"lines\":[");
    for (String separator = ""; ; separator = ",") {
      String line =
          separator + "{\"sku\":\"" + Long.toHexString(random.nextLong())
              + "\",\"count\":" + (1 + random.nextInt(9))
              + ",\"cents\":" + random.nextInt(100_000) + "}";
      if (text.length() + line.length() + 2 > bytes) {
        break;
      }
      text.append(line);
    }
    text.append("]}");
    text.append(" ".repeat(Math.max(0, bytes - text.length())));
    return text.toString().getBytes(StandardCharsets.US_ASCII);
  }
}
