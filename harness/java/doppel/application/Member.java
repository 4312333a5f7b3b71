package doppel.application;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;

/** A member of a group, which reports what it reads and then commits it. */
final class Member extends Worker implements ConsumerRebalanceListener {
  Member(JsonNode command) {
    super(command);
  }

  @Override
  void work() {
    try (var consumer = consumer(100)) {
      consumer.subscribe(List.of(text("topic")), this);
      boolean uncommitted = false;
      while (!closing()) {
        for (var r : consumer.poll(Duration.ofMillis(50))) {
          emit(
              "read", Map.of("partition", r.partition(), "offset", r.offset(), "value", r.value()));
          uncommitted = true;
        }
        try {
          if (uncommitted) {
            consumer.commitSync();
            uncommitted = false;
          }
        } catch (RebalanceInProgressException | CommitFailedException e) {
          emit("setback", Map.of("error", e.toString()));
        }
      }
    }
  }

  @Override
  public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
    report("assigned", partitions);
  }

  @Override
  public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
    report("revoked", partitions);
  }

  private void report(String event, Collection<TopicPartition> partitions) {
    emit(event, Map.of("partitions", partitions.stream().map(TopicPartition::partition).toList()));
  }
}
