package doppel;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;

/**
 * Runs the main classes of Kafka's command-line tools, one after another in this JVM. Each has its
 * own input, output, exit status and shutdown hooks, as it would in a process of its own.
 */
final class Tools {
  // These serve every run, since Scala remembers the first System.out that it sees.
  private static final ByteArrayOutputStream STDOUT = new ByteArrayOutputStream();
  private static final ByteArrayOutputStream STDERR = new ByteArrayOutputStream();

  private Tools() {}

  record Outcome(int status, String stdout, String stderr) {}

  static Outcome run(JsonNode call) throws Exception {
    final Method main = Class.forName(call.get("class").asText()).getMethod("main", String[].class);
    List<String> args = new ArrayList<>();
    call.get("args").forEach(arg -> args.add(arg.asText()));
    var status = new CompletableFuture<Integer>();
    List<Runnable> hooks = new CopyOnWriteArrayList<>();
    intercept("setShutdownHookAdder", "ShutdownHookAdder", given -> hooks.add((Runnable) given[1]));
    intercept(
        "setExitProcedure",
        "Procedure",
        given -> {
          status.complete((Integer) given[0]);
          // An exception would reach the tool's own handlers, which a real exit does not.
          while (true) {
            LockSupport.park();
          }
        });

    final PrintStream log = System.err;
    STDOUT.reset();
    STDERR.reset();
    byte[] input = call.get("input").asText().getBytes(StandardCharsets.UTF_8);
    System.setIn(new ByteArrayInputStream(input));
    System.setOut(new PrintStream(STDOUT, true, StandardCharsets.UTF_8));
    System.setErr(new PrintStream(STDERR, true, StandardCharsets.UTF_8));
    try {
      new Thread(() -> status.complete(invoke(main, args)), "tool").start();
      int code = status.get(call.get("seconds").asLong(), TimeUnit.SECONDS);
      hooks.forEach(Runnable::run);
      return new Outcome(code, text(STDOUT), text(STDERR));
    } finally {
      System.setErr(log);
      log.print(text(STDERR));
    }
  }

  /** Sets a callback of Kafka's Exit class, whose package depends on the release. */
  private static void intercept(String setter, String callback, Consumer<Object[]> handler)
      throws ReflectiveOperationException {
    Class<?> exit;
    try {
      exit = Class.forName("org.apache.kafka.common.utils.Exit");
    } catch (ClassNotFoundException e) {
      exit = Class.forName("org.apache.kafka.common.utils.internals.Exit");
    }
    Class<?> type = Class.forName(exit.getName() + "$" + callback);
    Object proxy =
        Proxy.newProxyInstance(
            type.getClassLoader(),
            new Class<?>[] {type},
            (self, method, given) -> {
              handler.accept(given);
              return null;
            });
    exit.getMethod(setter, type).invoke(null, proxy);
  }

  private static int invoke(Method main, List<String> args) {
    try {
      main.invoke(null, (Object) args.toArray(String[]::new));
      return 0;
    } catch (ReflectiveOperationException e) {
      (e instanceof InvocationTargetException ? e.getCause() : e).printStackTrace();
      return 1;
    }
  }

  private static String text(ByteArrayOutputStream bytes) {
    return bytes.toString(StandardCharsets.UTF_8);
  }
}
