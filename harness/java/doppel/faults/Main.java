package doppel.faults;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;

/** The clients of a fault run. Orders come from standard input, and the history goes out. */
final class Main {
  private Main() {}

  public static void main(String[] args) throws IOException {
    ObjectMapper json = new ObjectMapper();
    Map<String, Client> clients = new HashMap<>();
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      JsonNode order = json.readTree(line);
      String name = order.get("client").asText();
      switch (order.get("role").asText()) {
        case "writer" -> clients.put(name, new Writer(order).start());
        case "transactor" -> clients.put(name, new Transactor(order).start());
        case "watcher", "member" -> clients.put(name, new Reader(order).start());
        case "copier" -> clients.put(name, new Copier(order).start());
        case "close" -> clients.remove(name).close();
        default -> throw new IllegalArgumentException("no such role: " + line);
      }
    }
    Runtime.getRuntime().halt(0);
  }
}
