package doppel.application;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The thread that carries out one command, until it is done or told to close. */
abstract class Worker {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final Map<String, Object> TUNING = new ConcurrentHashMap<>();

  private final JsonNode command;
  private final BlockingQueue<String> answers = new LinkedBlockingQueue<>();
  private volatile boolean closing;

  Worker(JsonNode command) {
    this.command = command;
  }

  /** Adds settings to each client that is made from now on. */
  static void tune(JsonNode config) {
    config.properties().forEach(it -> TUNING.put(it.getKey(), it.getValue().asText()));
  }

  abstract void work() throws Exception;

  Worker start() {
    new Thread(this::run, text("worker")).start();
    return this;
  }

  private void run() {
    try {
      work();
      emit("closed", Map.of());
    } catch (Throwable e) {
      e.printStackTrace();
      emit("failed", Map.of("error", e.toString()));
    }
  }

  void close() {
    closing = true;
  }

  boolean closing() {
    return closing;
  }

  void answer(String answer) {
    answers.add(answer);
  }

  /** Reports how far a transaction has come, and waits for what to do with it. */
  String ask(String stage) throws InterruptedException {
    emit("reached", Map.of("stage", stage));
    return answers.take();
  }

  void emit(String event, Map<String, ?> fields) {
    emit(text("worker"), event, fields);
  }

  static void emit(String worker, String event, Map<String, ?> fields) {
    ObjectNode line = JSON.valueToTree(fields);
    System.out.println(line.put("worker", worker).put("event", event));
  }

  String text(String field) {
    return command.path(field).textValue();
  }

  int number(String field) {
    return command.get(field).asInt();
  }

  Map<String, Object> clientConfig() {
    Map<String, Object> config = new HashMap<>(TUNING);
    config.put("bootstrap.servers", text("cluster"));
    config.put("reconnect.backoff.max.ms", 200);
    config.put("retry.backoff.ms", 20);
    config.put("retry.backoff.max.ms", 200);
    return config;
  }

  KafkaProducer<String, String> producer(Map<String, Object> more) {
    Map<String, Object> config = clientConfig();
    config.putAll(more);
    return new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
  }

  KafkaConsumer<String, String> consumer(int batchRecords) {
    Map<String, Object> config = clientConfig();
    config.put("group.id", text("group"));
    config.put("group.instance.id", text("instance"));
    config.put("auto.offset.reset", command.path("resets").asBoolean(true) ? "earliest" : "none");
    config.put("enable.auto.commit", false);
    config.put("isolation.level", "read_committed");
    config.put("fetch.max.wait.ms", 100);
    config.put("max.poll.records", batchRecords);
    if (text("protocol").equals("consumer")) {
      config.put("group.protocol", "consumer");
    } else {
      boolean eager = text("protocol").equals("eager");
      Class<?> assignor = eager ? RangeAssignor.class : CooperativeStickyAssignor.class;
      config.put("partition.assignment.strategy", assignor.getName());
      config.put("session.timeout.ms", number("sessionMs"));
      config.put("heartbeat.interval.ms", 100);
    }
    return new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
  }
}
