package doppel.faults;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.concurrent.ExecutionException;

/** Writes transactions of a few records, and keeps some of them open for a while. */
final class Transactor extends Client {
  Transactor(JsonNode order) {
    super(order);
  }

  @Override
  void work() throws InterruptedException, ExecutionException {
    try (var output = new Output(this)) {
      output.init();
      while (!closing()) {
        output.begin();
        for (int left = 1 + random().nextInt(5); left > 0; left--) {
          output.send(text("writes"), null);
          Thread.sleep(random().nextInt(random().nextInt(10) == 0 ? 500 : 50));
        }
        output.awaitSent();
        output.end();
      }
    }
  }
}
