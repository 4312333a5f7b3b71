package doppel;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Queue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.consumer.ShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Some members of one share group, each on a thread of its own.
 *
 * <p>A record's key is its plan: one word for each time that any of these members gets it, of which
 * the last repeats. A word is a type of acknowledgement, or "hold": the member stops until it is
 * told to go on, and then releases the record. A record without a key is accepted.
 */
final class Sharers {
  private static final String HOLD = "hold";
  private static final int POLL_INTERVAL_MS = 10;

  private final Map<String, Integer> timesSeen = new ConcurrentHashMap<>();
  private final Queue<Delivery> deliveries = new ConcurrentLinkedQueue<>();
  private final Queue<String> failures = new ConcurrentLinkedQueue<>();
  private final AtomicInteger held = new AtomicInteger();
  private final CountDownLatch mayGoOn = new CountDownLatch(1);
  private final List<Thread> threads = new ArrayList<>();
  private volatile boolean closing;

  /** The error is what commitSync gave for the acknowledgement, or null. */
  record Delivery(
      int member, int partition, long offset, int count, String value, String step, String error) {}

  record Progress(List<Delivery> deliveries, int held, List<String> failures) {}

  private record Turn(ConsumerRecord<String, String> record, String step) {
    Delivery ended(int member, String error) {
      int count = record.deliveryCount().orElseThrow();
      return new Delivery(
          member, record.partition(), record.offset(), count, record.value(), step, error);
    }
  }

  Sharers(JsonNode call) throws IOException {
    for (int i = 0; i < call.get("members").asInt(); i++) {
      final int member = i;
      Map<String, Object> config = Driver.clientConfig(call);
      config.put("client.id", "sharer-" + member);
      config.putIfAbsent("share.acknowledgement.mode", "explicit");
      config.putIfAbsent("fetch.max.wait.ms", "100");
      threads.add(new Thread(() -> run(member, config, call.get("topic").asText())));
    }
    threads.forEach(Thread::start);
  }

  /** Takes a step, if the call names one, and says how far the members are. */
  Progress step(JsonNode call) throws InterruptedException {
    String step = call.get("step").asText();
    closing |= step.equals("close");
    if (closing || step.equals("goOn")) {
      mayGoOn.countDown();
    }
    if (closing) {
      for (Thread thread : threads) {
        thread.join();
      }
    }
    return new Progress(List.copyOf(deliveries), held.get(), List.copyOf(failures));
  }

  private void run(int member, Map<String, Object> config, String topic) {
    boolean implicit = config.get("share.acknowledgement.mode").equals("implicit");
    try (var consumer =
        new KafkaShareConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
      consumer.subscribe(List.of(topic));
      while (!closing) {
        List<Turn> turns = new ArrayList<>();
        // A poll that waits spins until the member has joined, and starves its own network thread.
        consumer.poll(Duration.ZERO).forEach(record -> turns.add(turn(record)));
        if (turns.isEmpty()) {
          Thread.sleep(POLL_INTERVAL_MS);
        } else if (implicit) {
          turns.forEach(turn -> deliveries.add(turn.ended(member, null)));
        } else {
          followPlans(member, consumer, turns);
        }
      }
      // In implicit mode, closing would release the records of the last poll.
      consumer.commitSync();
    } catch (InterruptedException | RuntimeException e) {
      e.printStackTrace();
      failures.add(e.toString());
    }
  }

  private Turn turn(ConsumerRecord<String, String> record) {
    String[] plan = (record.key() == null ? "accept" : record.key()).split(" ");
    int times = timesSeen.merge(record.partition() + "@" + record.offset(), 1, Integer::sum);
    return new Turn(record, plan[Math.min(times, plan.length) - 1]);
  }

  private void followPlans(int member, ShareConsumer<String, String> consumer, List<Turn> turns)
      throws InterruptedException {
    acknowledge(member, consumer, turns.stream().filter(it -> !it.step.equals(HOLD)).toList());
    List<Turn> kept = turns.stream().filter(it -> it.step.equals(HOLD)).toList();
    if (!kept.isEmpty()) {
      held.addAndGet(kept.size());
      mayGoOn.await();
      acknowledge(member, consumer, kept);
    }
  }

  private void acknowledge(int member, ShareConsumer<String, String> consumer, List<Turn> turns) {
    if (turns.isEmpty()) {
      return;
    }
    for (Turn turn : turns) {
      // By name, since RENEW is newer than the client that this is compiled against.
      String type = turn.step.equals(HOLD) ? "RELEASE" : turn.step.toUpperCase(Locale.ROOT);
      consumer.acknowledge(turn.record, AcknowledgeType.valueOf(type));
    }
    var answers = consumer.commitSync().entrySet();
    for (Turn turn : turns) {
      Optional<String> error =
          answers.stream()
              .filter(answer -> answer.getKey().partition() == turn.record.partition())
              .map(answer -> answer.getValue().map(cause -> cause.getClass().getSimpleName()))
              .findAny()
              .orElse(Optional.of("no answer"));
      deliveries.add(turn.ended(member, error.orElse(null)));
    }
  }
}
