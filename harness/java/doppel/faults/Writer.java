package doppel.faults;

import com.fasterxml.jackson.databind.JsonNode;

/** Sends records without waiting for answers, whether or not its cluster should take them. */
final class Writer extends Client {
  Writer(JsonNode order) {
    super(order);
  }

  @Override
  void work() throws InterruptedException {
    try (var output = new Output(this)) {
      while (!closing()) {
        for (int left = 1 + random().nextInt(4); left > 0; left--) {
          output.send(text("writes"), null);
        }
        // A slow cluster gets less, or its consumers would never catch up.
        int most = output.failing() ? 500 : Math.min(500, 100 + 30 * output.unanswered());
        Thread.sleep(random().nextInt(most));
      }
    }
  }
}
