package forestall.client;

import java.io.IOException;
import java.io.InputStream;
import java.io.InterruptedIOException;
import java.net.http.HttpResponse;
import java.net.http.HttpTimeoutException;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Flow;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.function.LongSupplier;

/**
 * A response's body, whose reads time out and can be interrupted. A request's own timeout covers
 * only the head, and on Java 17 the JDK's stream ignores interrupts.
 */
final class TimedBody extends InputStream implements HttpResponse.BodySubscriber<InputStream> {
  private final LongSupplier patienceNanos;
  private final CompletableFuture<Flow.Subscription> subscription = new CompletableFuture<>();
  private final BlockingQueue<Event> events = new LinkedBlockingQueue<>();
  private final Queue<ByteBuffer> unread = new ArrayDeque<>();
  private boolean hasEnded;

  private record Event(List<ByteBuffer> data, boolean isLast, Throwable failure) {}

  /** The supplier says, before each wait, how long it may be. */
  TimedBody(LongSupplier patienceNanos) {
    this.patienceNanos = patienceNanos;
  }

  @Override
  public int read() throws IOException {
    byte[] one = new byte[1];
    return read(one, 0, 1) < 0 ? -1 : one[0] & 0xff;
  }

  @Override
  public int read(byte[] into, int offset, int length) throws IOException {
    while (length > 0) {
      ByteBuffer first = unread.peek();
      if (first == null && hasEnded) {
        return -1;
      } else if (first == null) {
        awaitEvent();
      } else if (!first.hasRemaining()) {
        unread.remove();
      } else {
        int count = Math.min(length, first.remaining());
        first.get(into, offset, count);
        return count;
      }
    }
    return 0;
  }

  /** Drops the connection, unless the body was read to its end. */
  @Override
  public void close() {
    if (!hasEnded) {
      var unused = subscription.thenAccept(Flow.Subscription::cancel);
    }
  }

  @Override
  public CompletionStage<InputStream> getBody() {
    return CompletableFuture.completedStage(this);
  }

  @Override
  public void onSubscribe(Flow.Subscription given) {
    subscription.complete(given);
    given.request(1);
  }

  @Override
  public void onNext(List<ByteBuffer> data) {
    events.add(new Event(data, false, null));
  }

  @Override
  public void onError(Throwable failure) {
    events.add(new Event(List.of(), true, failure));
  }

  @Override
  public void onComplete() {
    events.add(new Event(List.of(), true, null));
  }

  private void awaitEvent() throws IOException {
    Event event;
    try {
      event = events.poll(patienceNanos.getAsLong(), TimeUnit.NANOSECONDS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new InterruptedIOException();
    }
    if (event == null) {
      throw new HttpTimeoutException("the rest of the answer did not come in time");
    } else if (event.failure() != null) {
      throw new IOException("the answer broke off", event.failure());
    }
    unread.addAll(event.data());
    hasEnded = event.isLast();
    if (!hasEnded) {
      subscription.join().request(1);
    }
  }
}
