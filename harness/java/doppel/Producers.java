package doppel;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Producers that stay open between calls, so that a test can leave a transaction open. */
final class Producers {
  private final List<Producer<byte[], byte[]>> open = new ArrayList<>();
  private final Random random = new Random(1);

  /** Returns the number by which later calls name the producer. */
  int open(JsonNode call) throws IOException {
    Map<String, Object> config = Driver.clientConfig(call);
    // Batches then end where a call flushes them, not where the clock happens to.
    config.putIfAbsent("linger.ms", "1000");
    config.putIfAbsent("batch.size", "262144");
    config.putIfAbsent("max.block.ms", "120000");
    var producer =
        new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());
    open.add(producer);
    if (config.containsKey("transactional.id")) {
      producer.initTransactions();
    }
    return open.size() - 1;
  }

  /** Sends records, flushes them and returns their offsets. */
  List<Long> send(JsonNode call) throws Exception {
    Producer<byte[], byte[]> producer = open.get(call.get("producer").asInt());
    List<Future<RecordMetadata>> sent = new ArrayList<>();
    for (JsonNode record : call.get("records")) {
      sent.add(producer.send(record(call.get("topic").asText(), record)));
    }
    producer.flush();
    List<Long> offsets = new ArrayList<>();
    for (Future<RecordMetadata> result : sent) {
      offsets.add(result.get().offset());
    }
    return offsets;
  }

  Void step(JsonNode call) {
    Producer<byte[], byte[]> producer = open.get(call.get("producer").asInt());
    String step = call.get("step").asText();
    switch (step) {
      case "begin" -> producer.beginTransaction();
      case "commit" -> producer.commitTransaction();
      case "abort" -> producer.abortTransaction();
      case "close" -> producer.close(Duration.ZERO);
      default -> throw new IllegalArgumentException("no such step: " + step);
    }
    return null;
  }

  Object metric(JsonNode call) {
    var metrics = open.get(call.get("producer").asInt()).metrics().values().stream();
    return metrics
        .filter(metric -> metric.metricName().group().equals("producer-metrics"))
        .filter(metric -> metric.metricName().name().equals(call.get("name").asText()))
        .findAny()
        .orElseThrow()
        .metricValue();
  }

  private ProducerRecord<byte[], byte[]> record(String topic, JsonNode fields) {
    Long timestamp = fields.hasNonNull("timestamp") ? fields.get("timestamp").asLong() : null;
    byte[] value = pad(bytes(fields.get("value")), fields.get("padding").asInt());
    var record =
        new ProducerRecord<>(
            topic, fields.get("partition").asInt(), timestamp, bytes(fields.get("key")), value);
    if (fields.hasNonNull("header")) {
      record.headers().add("note", bytes(fields.get("header")));
    }
    return record;
  }

  /** Appends random letters, which every codec shrinks a little and none to nothing. */
  private byte[] pad(byte[] value, int letters) {
    if (letters == 0) {
      return value;
    }
    byte[] padded = Arrays.copyOf(value, value.length + letters);
    for (int i = value.length; i < padded.length; i++) {
      padded[i] = (byte) ('a' + random.nextInt(16));
    }
    return padded;
  }

  private static byte[] bytes(JsonNode text) {
    return text.isNull() ? null : text.asText().getBytes(StandardCharsets.UTF_8);
  }
}
