package doppel.application;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;

/** The exactly-once copy loop: each transaction holds some records and their offsets. */
final class Copier extends Worker implements ConsumerRebalanceListener {
  Copier(JsonNode command) {
    super(command);
  }

  @Override
  void work() throws InterruptedException {
    while (!closing()) {
      var producer = producer(Map.of("transactional.id", text("transactionalId")));
      try (var consumer = consumer(10)) {
        producer.initTransactions();
        // Without a listener, the KIP-848 consumer gives partitions up in the background and takes
        // its next epoch, under which a transaction could then commit what another member reads.
        consumer.subscribe(List.of(text("topic")), this);
        while (!closing()) {
          var records = consumer.poll(Duration.ofMillis(50));
          if (!records.isEmpty() && !copy(records, consumer, producer)) {
            producer.abortTransaction();
            rewind(records, consumer);
            emit("aborted", Map.of());
          }
        }
      } catch (KafkaException | IllegalStateException e) {
        emit("setback", Map.of("error", e.toString()));
      } finally {
        // With more time it would abort the transaction, which is the next producer's job.
        producer.close(Duration.ZERO);
      }
    }
  }

  @Override
  public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}

  @Override
  public void onPartitionsRevoked(Collection<TopicPartition> partitions) {}

  /** Says whether the transaction has been committed. */
  private boolean copy(
      ConsumerRecords<String, String> records,
      Consumer<String, String> consumer,
      Producer<String, String> producer)
      throws InterruptedException {
    producer.beginTransaction();
    try {
      List<Future<?>> sent = new ArrayList<>();
      for (var r : records) {
        int partition = (int) (r.offset() % number("partitions"));
        sent.add(producer.send(new ProducerRecord<>(text("target"), partition, null, r.value())));
      }
      for (Future<?> result : sent) {
        result.get();
      }
      if (!proceeds("records")) {
        return false;
      }
      producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
      if (!proceeds("offsets")) {
        return false;
      }
      producer.commitTransaction();
      emit("committed", Map.of());
      return true;
    } catch (KafkaException | ExecutionException e) {
      emit("setback", Map.of("error", e.toString()));
      return false;
    }
  }

  private boolean proceeds(String stage) throws InterruptedException {
    String answer = ask(stage);
    if (answer.equals("abandon")) {
      throw new IllegalStateException("abandoned");
    }
    return answer.equals("proceed");
  }

  private static void rewind(ConsumerRecords<?, ?> records, Consumer<?, ?> consumer) {
    var committed = consumer.committed(records.partitions());
    for (var partition : records.partitions()) {
      if (committed.get(partition) == null) {
        consumer.seekToBeginning(List.of(partition));
      } else {
        consumer.seek(partition, committed.get(partition));
      }
    }
  }
}
