package forestall.bench;

import forestall.client.FilteringHttpClient;
import forestall.client.IdReader;
import forestall.testing.MockServer;
import forestall.testing.RealPublisher;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse.BodyHandlers;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.UUID;
import java.util.stream.Stream;

/** Times 50,001 gets of which one succeeds, one after another, with the filter and without. */
public final class Gets {
  private static final int ROWS = 620_000;
  private static final int ABSENT = 50_000;
  private static final long API_NANOS = 1_000_000;
  private static final double TARGET = 50;

  private Gets() {}

  /** Takes another count of absent ids, if given. Fails if the filter misses its target. */
  public static void main(String[] args) throws Exception {
    List<String> rows = uuids(ROWS);
    int absent = args.length > 0 ? Integer.parseInt(args[0]) : ABSENT;
    List<String> asked = new ArrayList<>(uuids(absent));
    asked.add(asked.size() / 2, rows.get(0));
    try (MockServer api = startApi(Set.copyOf(rows));
        var publisher = new RealPublisher(rows, "--key uuid --every 1h");
        IdReader reader = publisher.claimingReader()) {
      // Without hops between threads, a request takes as little beyond the API's time as it can.
      HttpClient plain =
          HttpClient.newBuilder()
              .version(HttpClient.Version.HTTP_1_1)
              .executor(Runnable::run)
              .build();
      var gated = FilteringHttpClient.wrap(plain, reader, api.origin() + "/products/{id}");
      System.out.println("| | Reached the API | Seconds |\n|---|--:|--:|");
      // The first run is mostly the JIT compiler's. The long one after it has time to warm up.
      double cold = time("With the filter, in a cold JVM", gated, api, asked);
      double without = time("Without", plain, api, asked);
      double warm = time("With the filter, again", gated, api, asked);
      System.out.printf(
          Locale.ROOT,
          "%n%.0f times as fast, and %.0f when cold%n",
          without / warm,
          without / cold);
      if (without / warm < TARGET) {
        throw new IllegalStateException("the target is " + TARGET + " times");
      }
    }
  }

  private static MockServer startApi(Set<String> rows) throws Exception {
    return new MockServer(
        exchange -> {
          long end = System.nanoTime() + API_NANOS;
          String id = exchange.getRequestURI().getPath().substring("/products/".length());
          while (end - System.nanoTime() > 0) {
            Thread.onSpinWait(); // A sleep would overshoot, and so flatter the filter.
          }
          MockServer.answer(exchange, rows.contains(id) ? 200 : 404, "{}");
        });
  }

  private static double time(String name, HttpClient http, MockServer api, List<String> ids)
      throws Exception {
    String prefix = api.origin() + "/products/";
    System.gc();
    int before = api.requests();
    long start = System.nanoTime();
    for (int i = 0; i < ids.size(); i++) {
      var request = HttpRequest.newBuilder(URI.create(prefix + ids.get(i))).build();
      int status = http.send(request, BodyHandlers.ofString()).statusCode();
      if (status != (i == (ids.size() - 1) / 2 ? 200 : 404)) {
        throw new IllegalStateException(request + " got " + status);
      }
    }
    double seconds = (System.nanoTime() - start) / 1e9;
    System.out.printf(Locale.ROOT, "| %s | %d | %.2f |%n", name, api.requests() - before, seconds);
    return seconds;
  }

  private static List<String> uuids(int count) {
    return Stream.generate(UUID::randomUUID).limit(count).map(UUID::toString).toList();
  }
}
