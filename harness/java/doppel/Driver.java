package doppel;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.common.utils.Utils;

/**
 * Kafka's Java clients, driven over standard input: one JSON call a line in, one answer a line
 * out. An answer is {"ok": result} or {"error": "ExceptionClass: message"}.
 */
final class Driver {
  private final Admins admins = new Admins();
  private final Producers producers = new Producers();
  private final MirrorMakers mirrorMakers = new MirrorMakers();
  private final List<Sharers> sharers = new ArrayList<>();

  private Driver() {}

  public static void main(String[] args) throws IOException {
    ObjectMapper json = new ObjectMapper();
    Driver driver = new Driver();
    // A tool gets another System.out.
    PrintStream answers = System.out;
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      answers.write(json.writeValueAsBytes(driver.answer(json.readTree(line))));
      answers.println();
      answers.flush();
    }
    // Closing the clients would wait for brokers that a test has killed.
    Runtime.getRuntime().halt(0);
  }

  /** A call's "config" object over its properties "file", with its cluster's address added. */
  static Map<String, Object> clientConfig(JsonNode call) throws IOException {
    Map<String, Object> config = new HashMap<>();
    if (call.has("file")) {
      config.putAll(Utils.propsToMap(Utils.loadProps(call.get("file").asText())));
    }
    config.putAll(config(call));
    config.put("bootstrap.servers", call.get("cluster").asText());
    return config;
  }

  static Map<String, String> config(JsonNode call) {
    Map<String, String> config = new HashMap<>();
    call.path("config").properties().forEach(e -> config.put(e.getKey(), e.getValue().asText()));
    return config;
  }

  private Map<String, Object> answer(JsonNode call) {
    try {
      return Collections.singletonMap("ok", dispatch(call));
    } catch (Exception e) {
      boolean wrapped = e instanceof ExecutionException || e instanceof InvocationTargetException;
      Throwable cause = wrapped ? e.getCause() : e;
      cause.printStackTrace();
      return Map.of("error", cause.getClass().getSimpleName() + ": " + cause.getMessage());
    }
  }

  private Object dispatch(JsonNode call) throws Exception {
    String name = call.get("call").asText();
    switch (name) {
      case "describeCluster":
        return admins.describeCluster(call);
      case "createTopic":
        return admins.createTopic(call);
      case "listTopics":
        return admins.listTopics(call);
      case "describeTopic":
        return admins.describeTopic(call);
      case "topicConfig":
        return admins.topicConfig(call);
      case "listOffset":
        return admins.listOffset(call);
      case "deleteRecords":
        return admins.deleteRecords(call);
      case "growTopic":
        return admins.growTopic(call);
      case "setFetchQuota":
        return admins.setFetchQuota(call);
      case "moveLeader":
        return admins.moveLeader(call);
      case "deleteTopic":
        return admins.deleteTopic(call);
      case "assignReplicas":
        return admins.assignReplicas(call);
      case "setScramUser":
        return admins.setScramUser(call);
      case "setSystemProperties":
        config(call).forEach(System::setProperty);
        return null;
      case "writeStore":
        return KeyStores.write(call);
      case "fill":
        return Filler.fill(call);
      case "startMirrorMaker":
        return mirrorMakers.start(call);
      case "stopMirrorMaker":
        return mirrorMakers.stop();
      case "openProducer":
        return producers.open(call);
      case "send":
        return producers.send(call);
      case "producerStep":
        return producers.step(call);
      case "producerMetric":
        return producers.metric(call);
      case "consume":
        return Consumers.consume(call);
      case "startSharers":
        sharers.add(new Sharers(call));
        return sharers.size() - 1;
      case "sharersStep":
        return sharers.get(call.get("sharers").asInt()).step(call);
      case "runTool":
        return Tools.run(call);
      case "readLogs":
        return LogReader.readLogs(call);
      case "epochEnd":
        return LogReader.epochEnd(call);
      default:
        throw new IllegalArgumentException("no such call: " + name);
    }
  }
}
