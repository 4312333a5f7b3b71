package doppel;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import javax.management.JMException;
import javax.management.ObjectName;

/**
 * Runs another main class until standard input closes, so that no server outlives its test. A line
 * "TAG PATTERN ATTRIBUTE" there is answered with the tag and that attribute's sum over the MBeans.
 */
final class Tether {
  private Tether() {}

  public static void main(String[] args) throws ReflectiveOperationException {
    Thread watcher = new Thread(Tether::haltAtEndOfInput, "tether");
    watcher.setDaemon(true);
    watcher.start();
    Object rest = Arrays.copyOfRange(args, 1, args.length);
    Class.forName(args[0]).getMethod("main", String[].class).invoke(null, rest);
  }

  private static void haltAtEndOfInput() {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    try {
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        String[] words = line.split(" ");
        System.out.print(words[0] + " " + sum(words[1], words[2]) + "\n");
      }
    } catch (IOException | RuntimeException e) {
      e.printStackTrace();
    }
    Runtime.getRuntime().halt(1);
  }

  private static String sum(String pattern, String attribute) {
    var server = ManagementFactory.getPlatformMBeanServer();
    try {
      var names = server.queryNames(new ObjectName(pattern), null);
      double sum = 0;
      for (ObjectName name : names) {
        sum += ((Number) server.getAttribute(name, attribute)).doubleValue();
      }
      return names.isEmpty() ? "no such MBean" : Double.toString(sum);
    } catch (JMException e) {
      return e.toString();
    }
  }
}
