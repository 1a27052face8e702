package forestall.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpHeaders;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Flow;
import java.util.concurrent.atomic.AtomicBoolean;
import javax.net.ssl.SSLSession;

/** The answer to a request that was not sent. */
record LocalNotFound<T>(HttpRequest request, T body)
    implements HttpResponse<T>, HttpResponse.ResponseInfo {
  private static final byte[] BODY =
      ("{\"error\":\"not found\","
              + "\"why\":\"the id filter does not hold this id, so no request was sent\"}")
          .getBytes(UTF_8);

  private static final HttpHeaders HEADERS =
      HttpHeaders.of(
          Map.of(
              "content-type", List.of("application/json"),
              "content-length", List.of(Integer.toString(BODY.length)),
              "cache-control", List.of("no-store"),
              "cache-status", List.of("forestall-client; detail=id-filter")),
          (name, value) -> true);

  /** Gives the handler its body as a real client would, so that every handler works. */
  static <T> CompletableFuture<HttpResponse<T>> answer(
      HttpRequest request, BodyHandler<T> handler) {
    try {
      BodySubscriber<T> subscriber = handler.apply(new LocalNotFound<>(request, null));
      var delivery = new Delivery(subscriber, !request.method().equals("HEAD"));
      subscriber.onSubscribe(delivery);
      delivery.start();
      return subscriber
          .getBody()
          .<HttpResponse<T>>thenApply(body -> new LocalNotFound<>(request, body))
          .toCompletableFuture();
    } catch (RuntimeException e) {
      return CompletableFuture.failedFuture(e);
    }
  }

  @Override
  public int statusCode() {
    return 404;
  }

  @Override
  public HttpHeaders headers() {
    return HEADERS;
  }

  @Override
  public HttpClient.Version version() {
    return HttpClient.Version.HTTP_1_1;
  }

  @Override
  public URI uri() {
    return request.uri();
  }

  @Override
  public Optional<HttpResponse<T>> previousResponse() {
    return Optional.empty();
  }

  @Override
  public Optional<SSLSession> sslSession() {
    return Optional.empty();
  }

  /** Delivers once there is demand, but never from within {@code onSubscribe}. */
  private static final class Delivery implements Flow.Subscription {
    private final BodySubscriber<?> subscriber;
    private final boolean hasBody;
    private final AtomicBoolean isOver = new AtomicBoolean();
    private volatile boolean isStarted;
    private volatile boolean isWanted;

    Delivery(BodySubscriber<?> subscriber, boolean hasBody) {
      this.subscriber = subscriber;
      this.hasBody = hasBody;
    }

    void start() {
      isStarted = true;
      deliverIfDue();
    }

    @Override
    public void request(long count) {
      isWanted = true;
      deliverIfDue();
    }

    @Override
    public void cancel() {
      isOver.set(true);
    }

    private void deliverIfDue() {
      if (isStarted && (isWanted || !hasBody) && !isOver.getAndSet(true)) {
        if (hasBody) {
          subscriber.onNext(List.of(ByteBuffer.wrap(BODY).asReadOnlyBuffer()));
        }
        subscriber.onComplete();
      }
    }
  }
}
