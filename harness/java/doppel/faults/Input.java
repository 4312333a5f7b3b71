package doppel.faults;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.CloseOptions;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.NoOffsetForPartitionException;
import org.apache.kafka.clients.consumer.OffsetOutOfRangeException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A consumer that puts what it polls in the history, and each time that its position is set. */
final class Input implements AutoCloseable, ConsumerRebalanceListener {
  private final Client client;
  private final KafkaConsumer<String, byte[]> consumer;

  Input(Client client) {
    this.client = client;
    Map<String, Object> config = client.config();
    // A silent reset would hide a position that is wrong.
    config.put("auto.offset.reset", "none");
    config.put("default.api.timeout.ms", 6000);
    config.put("enable.auto.commit", false);
    config.put("fetch.max.wait.ms", 300);
    config.put("isolation.level", client.flag("committed") ? "read_committed" : "read_uncommitted");
    if (client.text("group") != null) {
      config.put("group.id", client.text("group"));
      config.put("group.protocol", client.text("protocol"));
      config.put("max.poll.interval.ms", 15_000);
      config.put("max.poll.records", 200);
      if (client.text("protocol").equals("classic")) {
        config.put("session.timeout.ms", 4000);
        config.put("heartbeat.interval.ms", 500);
      }
    }
    consumer = new KafkaConsumer<>(config, new StringDeserializer(), new ByteArrayDeserializer());
    List<String> topics = List.of(client.text("reads").split(","));
    if (client.text("group") != null) {
      consumer.subscribe(topics, this);
      return;
    }
    List<TopicPartition> all = new ArrayList<>();
    for (String topic : topics) {
      for (int partition = 0; partition < client.number("partitions"); partition++) {
        all.add(new TopicPartition(topic, partition));
      }
    }
    consumer.assign(all);
    rewind(all);
  }

  KafkaConsumer<String, byte[]> consumer() {
    return consumer;
  }

  /** Gives nothing once the client is closing, since the log may then be cut under it. */
  ConsumerRecords<String, byte[]> poll() {
    try {
      var records = consumer.poll(Duration.ofMillis(100));
      if (client.closing()) {
        return ConsumerRecords.empty();
      }
      for (var partition : records.partitions()) {
        var read = records.records(partition).stream().map(it -> List.of(it.offset(), it.key()));
        client.emit("polled", Map.of("partition", partition.toString(), "records", read.toList()));
      }
      return records;
    } catch (NoOffsetForPartitionException e) {
      rewind(e.partitions());
    } catch (OffsetOutOfRangeException e) {
      if (!client.closing()) {
        client.emit("outOfRange", Map.of("error", e.toString()));
      }
      rewind(e.partitions());
    }
    return ConsumerRecords.empty();
  }

  /** Goes back to the first of these records. */
  void unread(ConsumerRecords<?, ?> records) {
    records.partitions().forEach(it -> consumer.seek(it, records.records(it).get(0).offset()));
    moved(records.partitions());
  }

  private void rewind(Collection<TopicPartition> partitions) {
    partitions.forEach(it -> consumer.seek(it, 0));
    moved(partitions);
  }

  private void moved(Collection<TopicPartition> partitions) {
    client.emit("moved", Map.of("partitions", partitions.stream().map(String::valueOf).toList()));
  }

  @Override
  public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
    moved(partitions);
  }

  @Override
  public void onPartitionsRevoked(Collection<TopicPartition> partitions) {}

  @Override
  public void close() {
    consumer.close(CloseOptions.timeout(Duration.ofSeconds(1)));
  }
}
