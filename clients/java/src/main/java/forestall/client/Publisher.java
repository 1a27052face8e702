package forestall.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.net.ConnectException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.function.LongSupplier;
import java.util.regex.Pattern;

/** HTTP to one set's URL, with every wait and every body bounded. */
final class Publisher {
  private static final int MESSAGE_BYTES_MAX = 1 << 20;
  private static final Pattern SET_PATH = Pattern.compile(".*/sets/([^/]+)/*");

  private final String url;
  private final String token;
  private final HttpClient client;

  /** One for all, since on Java 17 a client cannot be closed. Its threads are daemons. */
  private static final class Shared {
    static final HttpClient CLIENT =
        HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  }

  /** The token and the client may be null. */
  Publisher(URI set, String token, HttpClient client) {
    this.url = checkUrl(set);
    this.token = token == null ? "" : token.strip();
    if (this.token.chars().anyMatch(c -> c <= ' ' || c > '~')) {
      throw new IllegalArgumentException("a token must be one word of printable ASCII");
    }
    if (client != null && client.followRedirects() != HttpClient.Redirect.NEVER) {
      throw new IllegalArgumentException("the client for a publisher must not follow redirects");
    }
    this.client = client == null ? Shared.CLIENT : client;
  }

  static boolean isHttp(URI url) {
    return url.getHost() != null
        && url.getPort() <= 65_535
        && ("http".equalsIgnoreCase(url.getScheme()) || "https".equalsIgnoreCase(url.getScheme()));
  }

  /** An answer that arrives whole in time. */
  byte[] get(String route, Duration patience) throws IOException, InterruptedException {
    return call(request(route), patience);
  }

  /** Sends a message that names {@code count} things. Only a publisher's receipt is a success. */
  void post(String route, String fields, int count, Duration patience)
      throws IOException, InterruptedException {
    String separator = fields.isEmpty() ? "" : ",";
    var message = HttpRequest.BodyPublishers.ofString("{\"v\":1" + separator + fields + "}");
    byte[] body =
        call(request(route).header("Content-Type", "application/json").POST(message), patience);
    try {
      Json.parseMessage(body, body.length).integer("accepted", count, count);
    } catch (Json.MalformedException e) {
      throw new IOException("what answers is not a publisher", e);
    }
  }

  /** A snapshot may take any time, as long as it never stands still for {@code patience}. */
  Filter download(long hash, Duration patience) throws IOException, InterruptedException {
    HttpResponse<InputStream> response =
        send(request("snapshots/" + Text.hex(hash)), patience, patience::toNanos);
    try (InputStream body = response.body()) {
      long length = response.headers().firstValueAsLong("Content-Length").orElse(0);
      return Follower.readSnapshot(hash, body, length);
    }
  }

  /** Says whose failure it is. */
  IOException blame(Throwable failure) {
    if (failure instanceof RefusedException refusal) {
      return refusal;
    }
    String why = failure instanceof ConnectException ? "cannot connect" : failure.getMessage();
    return new IOException(describe(why == null ? failure.toString() : why), failure);
  }

  String describe(String trouble) {
    return url + ": " + Text.printable(trouble);
  }

  private byte[] call(HttpRequest.Builder request, Duration patience)
      throws IOException, InterruptedException {
    long deadline = System.nanoTime() + patience.toNanos();
    try (InputStream in = send(request, patience, () -> deadline - System.nanoTime()).body()) {
      byte[] body = in.readNBytes(MESSAGE_BYTES_MAX + 1);
      if (body.length > MESSAGE_BYTES_MAX) {
        throw new IOException("the answer is over 1 MiB, so it is not a publisher's");
      }
      return body;
    }
  }

  /** Returns only a 200. */
  private HttpResponse<InputStream> send(
      HttpRequest.Builder request, Duration forHead, LongSupplier nanosForRead)
      throws IOException, InterruptedException {
    HttpResponse<InputStream> response;
    try {
      response = client.send(request.timeout(forHead).build(), head -> new TimedBody(nanosForRead));
    } catch (IllegalArgumentException e) {
      // What the JDK throws for a length that is not a number.
      throw new IOException("the answer is not HTTP", e);
    }
    if (response.statusCode() != 200) {
      try (InputStream in = response.body()) {
        String reason = new String(in.readNBytes(4096), UTF_8);
        throw new RefusedException(url, response.statusCode(), reason);
      }
    }
    return response;
  }

  private HttpRequest.Builder request(String route) {
    HttpRequest.Builder request = HttpRequest.newBuilder(URI.create(url + "/" + route));
    return token.isEmpty() ? request : request.header("Authorization", "Bearer " + token);
  }

  private static String checkUrl(URI set) {
    String example = "; write one such as http://127.0.0.1:7070/sets/products";
    if (set.toString().matches(".*[@?#].*")) {
      throw new IllegalArgumentException("a set's URL has no user, query or fragment" + example);
    }
    var path = SET_PATH.matcher(isHttp(set) ? set.getRawPath() : "");
    if (!path.matches() || !Text.isWord(path.group(1))) {
      throw new IllegalArgumentException(set + " is not a set's URL" + example);
    }
    return set.toString().replaceFirst("/+$", "");
  }
}
