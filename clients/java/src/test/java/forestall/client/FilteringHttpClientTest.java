package forestall.client;

import static forestall.client.Support.STEADY;
import static forestall.client.Support.assertFails;
import static forestall.client.Support.eventually;
import static forestall.client.Support.publish;
import static forestall.testing.MockServer.answer;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import forestall.testing.MockServer;
import forestall.testing.RealPublisher;
import java.io.File;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class FilteringHttpClientTest {
  private static final HttpClient PLAIN =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

  /** Answers 200 to everything, but never answers a PATCH. */
  @AutoClose private final MockServer api;

  FilteringHttpClientTest() throws IOException {
    api =
        new MockServer(
            exchange -> {
              if (!exchange.getRequestMethod().equals("PATCH")) {
                answer(exchange, 200, "");
              }
            });
  }

  @Test
  void local404SaysWhyThroughEveryHandler(@TempDir Path folder) throws Exception {
    try (var publisher = publish(STEADY);
        IdReader reader = publisher.claimingReader()) {
      HttpClient http = wrap(reader, "/p/{id}");
      HttpRequest get = request("GET /p/700");
      var response = http.send(get, BodyHandlers.ofString());
      String body = response.body();
      assertTrue(response.statusCode() == 404 && body.contains("no request was sent"));
      assertEquals(
          List.of("forestall-client; detail=id-filter"),
          response.headers().allValues("Cache-Status"));
      assertEquals(body, http.sendAsync(get, BodyHandlers.ofString()).get().body());
      assertEquals(List.of(body), http.send(get, BodyHandlers.ofLines()).body().toList());
      assertEquals(
          body, Files.readString(http.send(get, BodyHandlers.ofFile(folder.resolve("a"))).body()));
      assertEquals("", http.send(request("HEAD /p/700"), BodyHandlers.ofString()).body());
      assertFails(IOException.class, "", () -> http.send(get, BodyHandlers.ofFile(folder)));
      assertEquals(6, reader.status().absent());
      assertEquals(0, api.requests());
    }
  }

  @Test
  void onlyPlainReadsOfAbsentIdsAreSkipped() throws Exception {
    try (var publisher = publish(STEADY);
        IdReader reader = publisher.claimingReader()) {
      HttpClient http = wrap(reader, "/p/{id}.json");
      expect(http, 200, "GET /p/42.json", "GET /p/0700.json", "GET /p/%3700.json", "GET /p/700");
      expect(http, 200, "GET /p/.json", "GET /x/p/700.json", "GET /p/700.json body", "GET ");
      expect(http, 200, "OPTIONS /p/700.json");
      HttpClient other = FilteringHttpClient.wrap(PLAIN, reader, "http://a.invalid/p/{id}");
      expect(other, 200, "GET /p/700", "PUT /p/700");
      expect(http, 404, "GET /p/700.json?a=b");
    }
  }

  @Test
  void textKeysNeedPatternThatTheWholeIdMatches() throws Exception {
    try (var publisher = new RealPublisher(List.of("s42"), "--key text --rate 1e-9 " + STEADY);
        IdReader reader = publisher.claimingReader()) {
      expect(wrap(reader, "/p/{id}"), 200, "GET /p/search", "GET /p/s1");
      String template = api.origin() + "/p/{id}";
      HttpClient http = FilteringHttpClient.wrap(PLAIN, reader, template, Pattern.compile("s\\d+"));
      expect(http, 200, "GET /p/search", "GET /p/s1x", "GET /p/s42");
      expect(http, 404, "GET /p/s1");
      http = FilteringHttpClient.wrap(PLAIN, reader, template, Pattern.compile(".*"));
      expect(http, 200, "GET /p/a;b", "GET /p/é", "GET /p/a/b", "GET /p/..", "GET /p/");
    }
  }

  @Test
  void nothingIsSkippedAfterWritesThroughAnyWrapper() throws Exception {
    try (var publisher = publish(STEADY);
        IdReader reader = publisher.claimingReader()) {
      expect(wrap(reader, "/other/{id}"), 200, "POST /import");
      expect(wrap(reader, "/p/{id}"), 200, "GET /p/700");
    }
  }

  @Test
  void skippingResumesOnceWritesHaveEnded() throws Exception {
    try (var publisher = publish("--lease 500ms");
        IdReader reader = publisher.claimingReader()) {
      HttpClient http = wrap(reader, "/p/{id}");
      var write = http.sendAsync(request("PATCH /p/700"), BodyHandlers.discarding());
      expect(http, 200, "GET /p/700", "POST /p");
      write.cancel(true);
      HttpRequest get = request("GET /p/700");
      eventually("a skip", () -> http.send(get, BodyHandlers.discarding()).statusCode() == 404);
    }
  }

  @Test
  void writesAreReadBackThoughTheLeaseIsShort() throws Exception {
    for (String flags : List.of("--lease 200ms", "--lease 200ms --every 1s --staleness 3s")) {
      try (var publisher = publish(flags);
          IdReader reader = publisher.claimingReader()) {
        HttpClient http = wrap(reader, "/p/{id}");
        publisher.insert("700");
        expect(http, 200, "POST /graphql");
        eventually(
            "a skip after the write",
            () -> {
              int status = http.send(request("GET /p/900"), BodyHandlers.discarding()).statusCode();
              expect(http, 200, "GET /p/700");
              return status == 404;
            });
      }
    }
  }

  @Test
  void routesThatAllClientsShare() throws Exception {
    JsonNode shared = new ObjectMapper().readTree(new File("../conformance/routes.json"));
    List<String> ids = texts(shared.get("ids"));
    try (var publisher = new RealPublisher(ids, "--key text --rate 1e-9 " + STEADY);
        IdReader reader = publisher.claimingReader()) {
      int skipped = 0;
      for (JsonNode route : shared.get("routes")) {
        String template = api.origin() + route.get("template").asText();
        HttpClient http = FilteringHttpClient.wrap(PLAIN, reader, template, Pattern.compile(".*"));
        for (String path : texts(route.get("skipped"))) {
          expect(http, 404, "GET " + path);
          skipped++;
        }
        for (String path : texts(route.get("sent"))) {
          expect(http, 200, "GET " + path);
        }
      }
      assertEquals(skipped, reader.status().absent());
      for (String path : texts(shared.get("refused_templates"))) {
        assertFails(IllegalArgumentException.class, "one {id}", () -> wrap(reader, path));
      }
    }
  }

  @Test
  void writesSettleOneLeaseAfterTheLatestEnd() {
    var writes = new Writes();
    assertTrue(writes.areSettled(10, 0));
    writes.begin();
    writes.begin();
    writes.end(-50);
    assertFalse(writes.areSettled(10, 99));
    writes.end(-55);
    assertFalse(writes.areSettled(10, -41));
    assertTrue(writes.areSettled(10, -40));
  }

  @Test
  void badTemplatesAreRefused() {
    for (String template :
        List.of(
            "/p/{id}",
            "http://a.invalid/p",
            "http://{id}/",
            "http://a.invalid{id}",
            "http://a.invalid/{id}/{id}",
            "http://a.invalid/p?id={id}",
            "ftp://a.invalid/{id}")) {
      assertFails(IllegalArgumentException.class, "one {id}", () -> Route.of(template, null));
    }
  }

  private static List<String> texts(JsonNode list) {
    List<String> texts = new ArrayList<>();
    list.forEach(item -> texts.add(item.asText()));
    return texts;
  }

  private HttpClient wrap(IdReader reader, String path) {
    return FilteringHttpClient.wrap(PLAIN, reader, api.origin() + path);
  }

  /** Takes a method, a path and optionally a body, parted by spaces. */
  private HttpRequest request(String line) {
    String[] words = line.split(" ", -1);
    var body = words.length > 2 ? BodyPublishers.ofString(words[2]) : BodyPublishers.noBody();
    return HttpRequest.newBuilder(URI.create(api.origin() + words[1]))
        .method(words[0], body)
        .build();
  }

  private void expect(HttpClient http, int status, String... lines) throws Exception {
    for (String line : lines) {
      assertEquals(status, http.send(request(line), BodyHandlers.discarding()).statusCode(), line);
    }
  }
}
