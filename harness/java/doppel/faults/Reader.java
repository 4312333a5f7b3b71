package doppel.faults;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.HashMap;
import java.util.Map;

/** Reads whole topics by itself, or as a member of a group that commits what it has read. */
final class Reader extends Client {
  Reader(JsonNode order) {
    super(order);
  }

  @Override
  void work() throws InterruptedException {
    try (var input = new Input(this)) {
      while (!closing()) {
        var records = input.poll();
        if (text("group") != null && !records.isEmpty()) {
          Map<String, Long> offsets = new HashMap<>();
          records.nextOffsets().forEach((at, next) -> offsets.put(at.toString(), next.offset()));
          emit("positioning", Map.of("offsets", offsets));
          input.consumer().commitSync(records.nextOffsets());
          emit("positioned", Map.of());
        }
        Thread.sleep(random().nextInt(200));
      }
    }
  }
}
