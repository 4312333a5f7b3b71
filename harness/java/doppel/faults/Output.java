package doppel.faults;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** An idempotent producer that puts each step in the history, before it and after. */
final class Output implements AutoCloseable {
  /** Past what a broker sends through its journal. */
  private static final int LARGE_BYTES = 100_000;
  private static final int LARGE_ONE_IN = 60;
  private static final int SMALL_BYTES = 600;

  private final Client client;
  private final KafkaProducer<String, byte[]> producer;
  private final List<Future<?>> sent = new ArrayList<>();
  private String transaction;
  private final AtomicInteger unanswered = new AtomicInteger();
  private volatile boolean failing;

  Output(Client client) {
    this.client = client;
    Map<String, Object> config = client.config();
    config.put("delivery.timeout.ms", 10_000);
    config.put("max.block.ms", 8000);
    if (client.text("transactionalId") != null) {
      config.put("transactional.id", client.text("transactionalId"));
      config.put("transaction.timeout.ms", 6000);
    }
    producer = new KafkaProducer<>(config, new StringSerializer(), new ByteArraySerializer());
  }

  /** Ends what the last producer of this transactional ID has left open. */
  void init() {
    producer.initTransactions();
  }

  void begin() {
    producer.beginTransaction();
    transaction = client.unique();
    sent.clear();
  }

  /** Sends a new record to some partition. {@code input} is the key of what it copies, or null. */
  void send(String topic, String input) {
    String key = client.unique();
    int partition = client.random().nextInt(client.number("partitions"));
    boolean large = input == null && client.random().nextInt(LARGE_ONE_IN) == 0;
    byte[] value = new byte[large ? LARGE_BYTES : client.random().nextInt(SMALL_BYTES)];
    client.random().nextBytes(value);
    Map<String, Object> write = new HashMap<>();
    write.put("key", key);
    write.put("partition", topic + "-" + partition);
    write.put("transaction", transaction);
    write.put("input", input);
    client.emit("sending", write);
    Future<?> result =
        producer.send(
            new ProducerRecord<>(topic, partition, key, value),
            (where, error) -> {
              unanswered.decrementAndGet();
              failing = error != null;
              if (error != null) {
                client.emit("failed", Map.of("key", key, "error", error.getClass().getName()));
              } else {
                client.emit("acked", Map.of("key", key, "offset", where.offset()));
              }
            });
    unanswered.incrementAndGet();
    if (transaction != null) {
      sent.add(result);
    }
  }

  int unanswered() {
    return unanswered.get();
  }

  boolean failing() {
    return failing;
  }

  void awaitSent() throws InterruptedException, ExecutionException {
    for (Future<?> result : sent) {
      result.get();
    }
  }

  void sendOffsets(Map<TopicPartition, OffsetAndMetadata> offsets, ConsumerGroupMetadata group) {
    producer.sendOffsetsToTransaction(offsets, group);
  }

  /** Aborts one transaction in five. Says whether this one was committed. */
  boolean end() {
    if (client.random().nextInt(5) == 0) {
      producer.abortTransaction();
      return false;
    }
    client.emit("committing", Map.of("transaction", transaction));
    producer.commitTransaction();
    client.emit("committed", Map.of("transaction", transaction));
    return true;
  }

  @Override
  public void close() {
    producer.close(Duration.ZERO);
  }
}
