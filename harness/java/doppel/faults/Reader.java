package doppel.faults;

import com.fasterxml.jackson.databind.JsonNode;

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
          input.consumer().commitSync(records.nextOffsets());
        }
        Thread.sleep(random().nextInt(200));
      }
    }
  }
}
