package forestall.client;

import static forestall.client.Support.PATIENCE;
import static forestall.client.Support.STEADY;
import static forestall.client.Support.assertFails;
import static forestall.client.Support.eventually;
import static forestall.client.Support.numbers;
import static forestall.client.Support.publish;
import static forestall.testing.MockServer.answer;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpHandler;
import forestall.testing.MockServer;
import forestall.testing.RealPublisher;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpTimeoutException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executors;
import org.junit.jupiter.api.Test;

class IdReaderTest {
  @Test
  void claimsCountsAndCloses() throws Exception {
    try (var publisher = publish(STEADY)) {
      IdReader reader = publisher.claimingReader();
      try (reader) {
        assertEquals(Answer.PASSES, reader.check("7"));
        assertEquals(Answer.ABSENT, reader.check("700"));
        assertEquals(Answer.ODD_SPELLING, reader.check("0700"));
        assertTrue(reader.mayContain((String) null) && reader.mayContain((UUID) null));
        assertFalse(reader.mayContain(700));
        assertEquals(2, reader.status().absent());
        assertEquals(1, reader.status().downloads());
      }
      assertEquals(Answer.NO_CLAIM, reader.check("700"));
      assertFalse(reader.waitForClaim(Duration.ofSeconds(Long.MAX_VALUE)));
    }
  }

  @Test
  void claimLapsesWhenThePublisherDies() throws Exception {
    try (var publisher = publish("--lease 500ms");
        IdReader reader = publisher.claimingReader()) {
      publisher.kill();
      eventually("its end", () -> reader.check("700") == Answer.NO_CLAIM);
      eventually("why", () -> reader.status().trouble().orElse("").endsWith("cannot connect"));
    }
  }

  @Test
  void announcedIdIsNeverAbsentOnAnyThread() throws Exception {
    var threads = Executors.newFixedThreadPool(4);
    try (var publisher = publish("--mode strict --lease 500ms --every 100ms");
        IdReader reader = publisher.reader().register("test").start()) {
      var writer =
          IdWriter.builder(publisher.url())
              .token(RealPublisher.WRITE_TOKEN)
              .timeout(PATIENCE)
              .build();
      assertTrue(reader.waitForClaim(PATIENCE));
      List<Callable<Boolean>> creates = new ArrayList<>();
      for (String id : numbers(1000, 1080)) {
        creates.add(
            () -> {
              writer.announce(Ticket.random(), List.of(id));
              return reader.mayContain(id);
            });
      }
      for (var passed : threads.invokeAll(creates)) {
        assertTrue(passed.get());
      }
      eventually("a claim still", () -> !reader.mayContain(9999));
    } finally {
      threads.shutdown();
    }
  }

  @Test
  void whatIsNoPublisherIsReported() throws Exception {
    Map<String, HttpHandler> handlers =
        Map.of(
            "answered 401: a  [2Jb", exchange -> answer(exchange, 401, "a\n\033[2Jb"),
            "over 1 MiB", exchange -> answer(exchange, 200, " ".repeat(2 << 20)),
            "not a publisher's", exchange -> answer(exchange, 200, "<html>"));
    for (var entry : handlers.entrySet()) {
      try (var server = new MockServer(entry.getValue());
          IdReader reader = IdReader.builder(server.set()).start()) {
        String words = entry.getKey();
        eventually(words, () -> reader.status().trouble().orElse("").contains(words));
        assertTrue(reader.status().failures() > 0 && reader.mayContain(700));
      }
    }
  }

  @Test
  void closingBreaksOffStalledBodyAndLeaves() throws Exception {
    var seen = new CopyOnWriteArrayList<String>();
    HttpHandler handler =
        exchange -> {
          String body = new String(exchange.getRequestBody().readAllBytes(), UTF_8);
          stall(exchange);
          seen.add(exchange.getRequestURI() + body);
        };
    try (var server = new MockServer(handler)) {
      // A reader soon gives up on leaving, so a slow machine may need several.
      eventually(
          "a leave",
          () -> {
            int before = seen.size();
            try (IdReader reader = IdReader.builder(server.set()).register("test").start()) {
              eventually("a poll", () -> seen.size() > before);
              assertEquals(Answer.NO_CLAIM, reader.check("1"));
            }
            String name = seen.get(before).replaceFirst(".*reader=", "");
            return seen.contains("/sets/products/leave{\"v\":1,\"reader\":\"" + name + "\"}");
          });
      eventually(
          "the thread's end",
          () ->
              Thread.getAllStackTraces().keySet().stream()
                  .noneMatch(thread -> thread.getName().equals("forestall-ids")));
    }
  }

  @Test
  void stalledBodiesAreGivenUp() throws Exception {
    try (var server = new MockServer(IdReaderTest::stall)) {
      var publisher = new Publisher(server.set(), null, null);
      Duration patience = Duration.ofMillis(100);
      assertThrows(HttpTimeoutException.class, () -> publisher.get("feed", patience));
      assertThrows(HttpTimeoutException.class, () -> publisher.download(0, patience));
    }
  }

  @Test
  void claimEndsWhenEitherClockSaysSo() {
    var claim = new Claim(Filter.builder().build(), new Moment(10, 10), 0);
    assertEquals(Answer.ABSENT, claim.check("a", () -> new Moment(9, 9)));
    assertEquals(Answer.NO_CLAIM, claim.check("a", () -> new Moment(9, 10)));
    assertEquals(Answer.NO_CLAIM, claim.check("a", () -> new Moment(10, 0)));
  }

  @Test
  void badUrlsAndOptionsAreRefusedWithoutTheirSecrets() {
    var bad = IllegalArgumentException.class;
    for (String url :
        List.of(
            "a.invalid/sets/a",
            "ftp://a.invalid/sets/a",
            "http://sets/a",
            "http://a.invalid/sets/",
            "http://a.invalid:99999/sets/a",
            "http://me:secret@a.invalid/sets/a",
            "http://a.invalid/sets/a?secret")) {
      var failure = assertFails(bad, "write one such as", IdReader.builder(URI.create(url))::start);
      assertFalse(failure.getMessage().contains("secret"));
    }
    URI set = URI.create("http://a.invalid/sets/a");
    assertFails(bad, "one word", IdReader.builder(set).token("a\nb")::start);
    assertFails(bad, "up to 40", () -> IdReader.builder(set).register("a".repeat(41)));
    var follows = HttpClient.newBuilder().followRedirects(HttpClient.Redirect.NORMAL).build();
    assertFails(bad, "redirects", IdReader.builder(set).httpClient(follows)::start);
  }

  private static void stall(HttpExchange exchange) throws IOException {
    exchange.sendResponseHeaders(200, 0);
    exchange.getResponseBody().write('{');
    exchange.getResponseBody().flush();
  }
}
