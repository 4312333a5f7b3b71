package doppel.application;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;

/** The test application on Kafka's own clients. Its commands come from standard input. */
final class Main {
  private Main() {}

  public static void main(String[] args) throws IOException {
    ObjectMapper json = new ObjectMapper();
    Map<String, Worker> workers = new HashMap<>();
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      JsonNode command = json.readTree(line);
      String name = command.get("worker").asText();
      switch (command.get("command").asText()) {
        case "produce" -> workers.put(name, new Writer(command).start());
        case "consume" -> workers.put(name, new Member(command).start());
        case "copy" -> workers.put(name, new Copier(command).start());
        case "count" -> workers.put(name, new WordCount(command).start());
        case "answer" -> workers.get(name).answer(command.get("answer").asText());
        case "close" -> workers.get(name).close();
        case "tune" -> Worker.tune(command.get("config"));
        case "echo" -> Worker.emit(name, "echo", Map.of());
        default -> throw new IllegalArgumentException("no such command: " + line);
      }
    }
    // Closing the clients would wait for brokers that a test has killed.
    Runtime.getRuntime().halt(0);
  }
}
