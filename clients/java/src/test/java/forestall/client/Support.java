package forestall.client;

import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import forestall.testing.RealPublisher;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.stream.IntStream;
import org.junit.jupiter.api.function.Executable;

final class Support {
  static final Duration PATIENCE = Duration.ofMinutes(1);

  /** With these flags, a claim outlasts any test. */
  static final String STEADY = "--lease 60s --every 1h";

  private Support() {}

  static List<String> numbers(int from, int to) {
    return IntStream.range(from, to).mapToObj(Integer::toString).toList();
  }

  /** Publishes the integers below 100. */
  static RealPublisher publish(String flags) throws Exception {
    return new RealPublisher(numbers(0, 100), "--key int --rate 1e-9 " + flags);
  }

  static void eventually(String what, Callable<Boolean> isSo) throws Exception {
    for (long start = System.nanoTime(); !isSo.call(); Thread.sleep(1)) {
      assertTrue(System.nanoTime() - start < PATIENCE.toNanos(), "never: " + what);
    }
  }

  static <T extends Exception> T assertFails(Class<T> type, String words, Executable call) {
    T failure = assertThrows(type, call, words);
    assertTrue(failure.getMessage().contains(words), failure.getMessage());
    return failure;
  }
}
