package doppel;

import java.io.IOException;
import java.io.OutputStream;
import java.util.Arrays;

/** Runs another main class until standard input closes, so that no server outlives its test. */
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
    try {
      System.in.transferTo(OutputStream.nullOutputStream());
    } catch (IOException e) {
      e.printStackTrace();
    }
    Runtime.getRuntime().halt(1);
  }
}
