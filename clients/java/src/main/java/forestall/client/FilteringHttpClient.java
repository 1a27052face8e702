package forestall.client;

import java.io.IOException;
import java.net.Authenticator;
import java.net.CookieHandler;
import java.net.ProxySelector;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.net.http.HttpResponse.BodyHandler;
import java.net.http.HttpResponse.PushPromiseHandler;
import java.net.http.WebSocket;
import java.time.Duration;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.regex.Pattern;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLParameters;

/**
 * An {@link HttpClient} that answers a GET or HEAD for an absent id with a local 404, whose {@code
 * Cache-Status} is {@code forestall-client; detail=id-filter}. It passes all else to another
 * client.
 *
 * <p>So that a program reads its own writes, it skips nothing while a request with an unsafe method
 * is under way to the same origin, nor afterwards until the reader must know of its rows: a lease,
 * or the set's staleness bound if that is longer. Wrappers with one reader heed each other's
 * writes.
 *
 * <p>It closes neither that client nor the reader. For several sets, wrap one in another.
 */
public final class FilteringHttpClient extends HttpClient {
  private static final Set<String> SAFE_METHODS = Set.of("GET", "HEAD", "OPTIONS");

  private final HttpClient next;
  private final IdReader reader;
  private final Route route;
  private final Writes writes;

  private FilteringHttpClient(HttpClient next, IdReader reader, Route route) {
    this.next = Objects.requireNonNull(next);
    this.reader = Objects.requireNonNull(reader);
    this.route = route;
    writes = reader.writes();
  }

  /**
   * Gates the URLs that match a template, whatever their query. A set of {@link KeyType#TEXT} keys
   * skips nothing without a pattern, so that {@code /products/search} never is.
   *
   * @param template such as <code>https://api.example/products/{id}</code>. Any other name in
   *     braces matches one segment
   */
  public static HttpClient wrap(HttpClient next, IdReader reader, String template) {
    return new FilteringHttpClient(next, reader, Route.of(template, null));
  }

  /** Gates only the ids that match a pattern as a whole, such as {@code sku-[0-9]+}. */
  public static HttpClient wrap(
      HttpClient next, IdReader reader, String template, Pattern idPattern) {
    Route route = Route.of(template, Objects.requireNonNull(idPattern));
    return new FilteringHttpClient(next, reader, route);
  }

  @Override
  public <T> HttpResponse<T> send(HttpRequest request, BodyHandler<T> handler)
      throws IOException, InterruptedException {
    if (isAbsent(request)) {
      try {
        return LocalNotFound.answer(request, handler).get();
      } catch (ExecutionException e) {
        throw new IOException(e.getCause().getMessage(), e.getCause());
      }
    } else if (!isWrite(request)) {
      return next.send(request, handler);
    }
    writes.begin();
    try {
      return next.send(request, handler);
    } finally {
      writes.end(System.nanoTime());
    }
  }

  @Override
  public <T> CompletableFuture<HttpResponse<T>> sendAsync(
      HttpRequest request, BodyHandler<T> handler) {
    return sendAsync(request, handler, null);
  }

  @Override
  public <T> CompletableFuture<HttpResponse<T>> sendAsync(
      HttpRequest request, BodyHandler<T> handler, PushPromiseHandler<T> pushes) {
    if (isAbsent(request)) {
      return LocalNotFound.answer(request, handler);
    } else if (!isWrite(request)) {
      return next.sendAsync(request, handler, pushes);
    }
    writes.begin();
    try {
      // The caller gets the client's own future, so that cancelling it still works.
      CompletableFuture<HttpResponse<T>> response = next.sendAsync(request, handler, pushes);
      var unused = response.whenComplete((answer, failure) -> writes.end(System.nanoTime()));
      return response;
    } catch (RuntimeException e) {
      writes.end(System.nanoTime());
      throw e;
    }
  }

  @Override
  public Optional<CookieHandler> cookieHandler() {
    return next.cookieHandler();
  }

  @Override
  public Optional<Duration> connectTimeout() {
    return next.connectTimeout();
  }

  @Override
  public Redirect followRedirects() {
    return next.followRedirects();
  }

  @Override
  public Optional<ProxySelector> proxy() {
    return next.proxy();
  }

  @Override
  public SSLContext sslContext() {
    return next.sslContext();
  }

  @Override
  public SSLParameters sslParameters() {
    return next.sslParameters();
  }

  @Override
  public Optional<Authenticator> authenticator() {
    return next.authenticator();
  }

  @Override
  public Version version() {
    return next.version();
  }

  @Override
  public Optional<Executor> executor() {
    return next.executor();
  }

  @Override
  public WebSocket.Builder newWebSocketBuilder() {
    return next.newWebSocketBuilder();
  }

  private boolean isWrite(HttpRequest request) {
    return !SAFE_METHODS.contains(request.method()) && route.isAtOrigin(request.uri());
  }

  private boolean isAbsent(HttpRequest request) {
    boolean isRead = request.method().equals("GET") || request.method().equals("HEAD");
    boolean hasBody = request.bodyPublisher().filter(b -> b.contentLength() != 0).isPresent();
    String id = isRead && !hasBody ? route.idIn(request.uri()) : null;
    Claim claim = reader.claim();
    return id != null
        && route.isAtOrigin(request.uri())
        && (!claim.hasKeys(KeyType.TEXT) || route.idPattern() != null)
        && writes.areSettled(claim.lagNanos(), System.nanoTime())
        && !claim.hasKnownStem(id)
        && reader.checkUnder(claim, id) == Answer.ABSENT;
  }
}
