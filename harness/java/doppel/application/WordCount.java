package doppel.application;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.StateRestoreListener;

/**
 * A Kafka Streams application that counts words, in all and by the minute. It writes every change
 * of a count, so one lost or repeated record shows in its output.
 */
final class WordCount extends Worker implements StateRestoreListener {
  WordCount(JsonNode command) {
    super(command);
  }

  private Topology topology() {
    var builder = new StreamsBuilder();
    var words =
        builder
            .<String, String>stream(text("topic"))
            .flatMapValues(line -> List.of(line.split(" ")))
            .groupBy((key, word) -> word, Grouped.as("words"));
    words.count(Materialized.as("totals")).toStream().mapValues(n -> "" + n).to(text("target"));
    words
        .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofDays(1)))
        .count(Materialized.as("minutes"))
        .toStream()
        .map((word, n) -> KeyValue.pair(word.key() + "@" + word.window().start(), "" + n))
        .to(text("target"));
    return builder.build();
  }

  @Override
  void work() throws InterruptedException {
    var config = new Properties();
    config.putAll(clientConfig());
    config.put("application.id", text("group"));
    config.put("processing.guarantee", "exactly_once_v2");
    config.put("state.dir", text("folder"));
    config.put("default.key.serde", Serdes.StringSerde.class);
    config.put("default.value.serde", Serdes.StringSerde.class);
    config.put("statestore.cache.max.bytes", 0);
    config.put("commit.interval.ms", number("commitMs"));
    config.put("repartition.purge.interval.ms", 100);
    config.put("topology.optimization", "all");
    // Streams never leaves its group, so the next instance would outwait this one's session.
    config.put("main.consumer.group.instance.id", "only");
    config.put("consumer.heartbeat.interval.ms", 100);
    config.put("consumer.fetch.max.wait.ms", 100);
    // So that the changelogs are compacted while the test runs.
    config.put("topic.segment.ms", 60_000);
    config.put("topic.min.cleanable.dirty.ratio", 0.01);
    var streams = new KafkaStreams(topology(), config);
    streams.setGlobalStateRestoreListener(this);
    streams.setUncaughtExceptionHandler(
        e -> {
          emit("failed", Map.of("error", e + ", caused by " + e.getCause()));
          return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
    streams.start();
    while (!closing()) {
      Thread.sleep(20);
    }
    streams.close();
  }

  @Override
  public void onRestoreStart(TopicPartition partition, String store, long start, long end) {}

  @Override
  public void onBatchRestored(TopicPartition partition, String store, long end, long records) {}

  @Override
  public void onRestoreEnd(TopicPartition partition, String store, long records) {
    emit("restored", Map.of("store", store, "records", records));
  }
}
