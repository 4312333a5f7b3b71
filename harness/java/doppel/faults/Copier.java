package doppel.faults;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.concurrent.ExecutionException;

/** The exactly-once loop: each transaction holds the copies of some records, and their offsets. */
final class Copier extends Client {
  Copier(JsonNode order) {
    super(order);
  }

  @Override
  void work() throws InterruptedException, ExecutionException {
    try (var output = new Output(this)) {
      output.init();
      try (var input = new Input(this)) {
        while (!closing()) {
          copy(input, output);
          Thread.sleep(random().nextInt(200));
        }
      }
    }
  }

  private void copy(Input input, Output output) throws InterruptedException, ExecutionException {
    var records = input.poll();
    if (records.isEmpty()) {
      return;
    }
    output.begin();
    records.forEach(it -> output.send(text("writes"), it.key()));
    output.awaitSent();
    output.sendOffsets(records.nextOffsets(), input.consumer().groupMetadata());
    if (!output.end()) {
      input.unread(records);
    }
  }
}
