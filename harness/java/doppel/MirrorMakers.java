package doppel;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;
import java.util.Map;

/**
 * MirrorMaker 2 in dedicated mode, as its main method starts it. One JVM runs it many times, so
 * that its compiled code stays warm. Reflection keeps Connect's jars out of the other calls' way.
 */
final class MirrorMakers {
  private Object running;

  Void start(JsonNode call) throws ReflectiveOperationException {
    stop();
    Class<?> type = Class.forName("org.apache.kafka.connect.mirror.MirrorMaker");
    List<String> targets = List.of(call.get("target").asText());
    running = type.getConstructor(Map.class, List.class).newInstance(Driver.config(call), targets);
    type.getMethod("start").invoke(running);
    return null;
  }

  Void stop() throws ReflectiveOperationException {
    if (running != null) {
      running.getClass().getMethod("stop").invoke(running);
      running = null;
    }
    return null;
  }
}
