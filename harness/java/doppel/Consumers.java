package doppel;

import com.fasterxml.jackson.databind.JsonNode;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Reads whole topics with Kafka's consumer, outside any group. */
final class Consumers {
  private static final int LONGEST_TEXT_BYTES = 64;
  private static final Duration PATIENCE = Duration.ofSeconds(120);

  private Consumers() {}

  record Consumed(
      int partition,
      long offset,
      long timestamp,
      String timestampType,
      Integer leaderEpoch,
      String key,
      String value,
      List<String> headers) {}

  /** Reads every partition from its start to the end that it has at the time of the call. */
  static List<Consumed> consume(JsonNode call) throws Exception {
    Map<String, Object> config = Driver.clientConfig(call);
    config.put("auto.offset.reset", "none");
    config.put("allow.auto.create.topics", "false");
    config.put("fetch.max.wait.ms", "20");
    String topic = call.get("topic").asText();
    List<Consumed> records = new ArrayList<>();
    try (var consumer =
        new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
      List<TopicPartition> partitions =
          consumer.partitionsFor(topic).stream()
              .map(info -> new TopicPartition(topic, info.partition()))
              .toList();
      if (partitions.isEmpty()) {
        throw new IllegalStateException("no such topic: " + topic);
      }
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
      Instant deadline = Instant.now().plus(PATIENCE);
      while (partitions.stream().anyMatch(p -> consumer.position(p) < ends.get(p))) {
        if (Instant.now().isAfter(deadline)) {
          throw new TimeoutException("stuck before " + ends + " after " + records.size());
        }
        for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofMillis(50))) {
          records.add(describe(record));
        }
      }
    }
    // The sort is stable, so each partition keeps the order of delivery.
    records.sort(Comparator.comparingInt(Consumed::partition));
    return records;
  }

  private static Consumed describe(ConsumerRecord<byte[], byte[]> record) {
    List<String> headers = new ArrayList<>();
    record.headers().forEach(header -> headers.add(header.key() + "=" + text(header.value())));
    return new Consumed(
        record.partition(),
        record.offset(),
        record.timestamp(),
        record.timestampType().toString(),
        record.leaderEpoch().orElse(null),
        text(record.key()),
        text(record.value()),
        headers);
  }

  /** Short bytes as they are; of long ones, the beginning and a digest. */
  private static String text(byte[] bytes) {
    if (bytes == null) {
      return null;
    }
    int shown = Math.min(bytes.length, LONGEST_TEXT_BYTES);
    String start = new String(bytes, 0, shown, StandardCharsets.UTF_8);
    return shown == bytes.length ? start : start + "..." + LogReader.sha256(ByteBuffer.wrap(bytes));
  }
}
