package doppel.faults;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.HashMap;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.common.KafkaException;

/** A thread that works until it is closed, and begins again with new clients after any error. */
abstract class Client {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final int SETBACK_MS = 300;

  private final JsonNode order;
  private final Random random;
  private volatile boolean closing;
  private int serial;

  Client(JsonNode order) {
    this.order = order;
    random = new Random(order.get("seed").asLong());
  }

  abstract void work() throws InterruptedException, ExecutionException;

  Client start() {
    new Thread(this::run, text("client")).start();
    return this;
  }

  private void run() {
    try {
      while (!closing) {
        try {
          work();
        } catch (KafkaException | ExecutionException | IllegalStateException e) {
          emit("setback", Map.of("error", e.toString()));
          Thread.sleep(SETBACK_MS);
        }
      }
      emit("closed", Map.of());
    } catch (Throwable e) {
      e.printStackTrace();
      emit("broken", Map.of("error", e.toString()));
    }
  }

  void close() {
    closing = true;
  }

  boolean closing() {
    return closing;
  }

  void emit(String event, Map<String, ?> fields) {
    long at = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    ObjectNode line = JSON.valueToTree(fields);
    System.out.println(line.put("at", at).put("client", text("client")).put("event", event));
  }

  /** A name that nothing else in the history has. */
  String unique() {
    return text("client") + "." + serial++;
  }

  Random random() {
    return random;
  }

  String text(String field) {
    return order.path(field).textValue();
  }

  int number(String field) {
    return order.get(field).asInt();
  }

  boolean flag(String field) {
    return order.get(field).asBoolean();
  }

  /** With their defaults, clients would sit most faults out. */
  Map<String, Object> config() {
    Map<String, Object> config = new HashMap<>();
    config.put("bootstrap.servers", text("servers"));
    config.put("client.id", text("client"));
    config.put("enable.metrics.push", false);
    config.put("metadata.max.age.ms", 1000);
    config.put("reconnect.backoff.max.ms", 300);
    config.put("request.timeout.ms", 2000);
    config.put("retry.backoff.ms", 50);
    config.put("retry.backoff.max.ms", 300);
    config.put("socket.connection.setup.timeout.ms", 1000);
    config.put("socket.connection.setup.timeout.max.ms", 2000);
    return config;
  }
}
