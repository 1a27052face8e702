package forestall.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/**
 * Announces ids to every publisher of one set. It is safe across threads, and needs no closing.
 *
 * <p>Every call is safe to repeat. It throws an {@link IOException} if any publisher failed, which
 * is a {@link RefusedException} if that one gave a reason.
 */
public final class IdWriter {
  private static final int ID_BYTES_MAX = 4096;

  /** These fit in a message, even if JSON spends six bytes on each. */
  private static final int BATCH_CHARS = 128 << 10;

  /** Its threads end when they have been idle for a minute. */
  private static final ExecutorService SENDERS =
      Executors.newCachedThreadPool(work -> Refresher.daemon(work, "forestall-ids-writer"));

  private final List<Publisher> publishers;
  private final Duration timeout;

  /** A message's fields after its version, and the number that the publisher must accept. */
  private record Message(String fields, int count) {}

  private IdWriter(List<Publisher> publishers, Duration timeout) {
    this.publishers = publishers;
    this.timeout = timeout;
  }

  /** Describes a writer, given the set's URL at each of its publishers. */
  public static Builder builder(URI... sets) {
    return new Builder(List.of(sets));
  }

  /**
   * Announces ids whose rows are not committed yet. From its return until {@link #done}, and after
   * that while the rows exist, no registered reader calls them absent.
   *
   * <p>If it fails in strict mode, the rows must not be committed. The ticket may be open all the
   * same, so call {@code done} in either case.
   *
   * @throws IllegalArgumentException if an id is not Unicode, or is over 4,096 bytes of UTF-8
   */
  public void announce(Ticket ticket, Collection<String> ids)
      throws IOException, InterruptedException {
    sendIds(ticket, ids, false);
  }

  /** Announces ids whose rows are committed already, and so need no ticket. */
  public void announceCommitted(Collection<String> ids) throws IOException, InterruptedException {
    sendIds(Ticket.random(), ids, true);
  }

  /**
   * Closes tickets whose writes have certainly been committed, or certainly never will be. When in
   * doubt, leave a ticket open: that costs one false positive for each of its ids.
   */
  public void done(Ticket... tickets) throws IOException, InterruptedException {
    postInBatches("done", "\"tickets\":", List.of(tickets).stream().map(Ticket::name).toList());
  }

  /**
   * Waits until no registered reader calls a row absent that was committed before this call.
   *
   * <p>That holds for a set that follows or watches its source. Any other answers at once, and its
   * new ids must be announced.
   */
  public void sync() throws IOException, InterruptedException {
    postToAll("sync", List.of(new Message("", 1)));
  }

  private void sendIds(Ticket ticket, Collection<String> ids, boolean committed)
      throws IOException, InterruptedException {
    List<String> copy = List.copyOf(ids);
    for (String id : copy) {
      if (!Text.isUnicode(id) || id.getBytes(UTF_8).length > ID_BYTES_MAX) {
        throw new IllegalArgumentException(
            "an id is up to " + ID_BYTES_MAX + " bytes of UTF-8; " + Text.quoted(id) + " is not");
      }
    }
    String start = "\"ticket\":\"" + ticket.name() + "\",\"committed\":" + committed + ",\"ids\":";
    postInBatches("announce", start, copy);
  }

  private void postInBatches(String route, String fieldsBeforeItems, List<String> items)
      throws IOException, InterruptedException {
    List<Message> messages = new ArrayList<>();
    for (List<String> batch : batches(items)) {
      messages.add(new Message(fieldsBeforeItems + Json.arrayOf(batch), batch.size()));
    }
    postToAll(route, messages);
  }

  /** No publisher's failure keeps the messages from the others. */
  private void postToAll(String route, List<Message> messages)
      throws IOException, InterruptedException {
    List<Callable<Void>> sends = new ArrayList<>();
    for (Publisher publisher : publishers) {
      sends.add(
          () -> {
            for (Message message : messages) {
              post(publisher, route, message.fields(), message.count());
            }
            return null;
          });
    }
    List<Future<Void>> outcomes = SENDERS.invokeAll(sends);
    List<IOException> failures = new ArrayList<>();
    for (int i = 0; i < outcomes.size(); i++) {
      try {
        outcomes.get(i).get();
      } catch (ExecutionException e) {
        failures.add(publishers.get(i).blame(e.getCause()));
      }
    }
    if (!failures.isEmpty()) {
      failures.stream().skip(1).forEach(failures.get(0)::addSuppressed);
      throw failures.get(0);
    }
  }

  /** Tries once more after a quick failure, which covers a kept connection that was just closed. */
  private void post(Publisher publisher, String route, String fields, int count)
      throws IOException, InterruptedException {
    long start = System.nanoTime();
    try {
      publisher.post(route, fields, count, timeout);
    } catch (IOException e) {
      Duration left = timeout.minusNanos(System.nanoTime() - start);
      if (e instanceof RefusedException || left.compareTo(timeout.dividedBy(2)) <= 0) {
        throw e;
      }
      publisher.post(route, fields, count, left);
    }
  }

  private static List<List<String>> batches(List<String> items) {
    List<List<String>> batches = new ArrayList<>();
    int room = 0;
    for (String item : items) {
      if (room <= item.length()) {
        batches.add(new ArrayList<>());
        room = BATCH_CHARS;
      }
      batches.get(batches.size() - 1).add(item);
      room -= item.length() + 1;
    }
    return batches;
  }

  /** A writer's settings. */
  public static final class Builder {
    private final List<URI> sets;
    private String token;
    private Duration timeout = Duration.ofSeconds(10);
    private HttpClient client;

    private Builder(List<URI> sets) {
      if (sets.isEmpty()) {
        throw new IllegalArgumentException("a writer needs the URL of a set");
      }
      this.sets = sets;
    }

    /** Sets the publisher's token for writers. */
    public Builder token(String token) {
      this.token = token;
      return this;
    }

    /** Sets how long each request may take: 10 s by default. It must exceed the lease. */
    public Builder timeout(Duration timeout) {
      if (timeout.isNegative() || timeout.isZero() || timeout.compareTo(Duration.ofDays(1)) > 0) {
        throw new IllegalArgumentException("a timeout is above 0, up to a day; not " + timeout);
      }
      this.timeout = timeout;
      return this;
    }

    /** Sets the client that reaches the publishers, as for TLS. It must not follow redirects. */
    public Builder httpClient(HttpClient client) {
      this.client = Objects.requireNonNull(client);
      return this;
    }

    /**
     * Makes the writer, without any I/O.
     *
     * @throws IllegalArgumentException if a URL, the token or the client cannot be used
     */
    public IdWriter build() {
      return new IdWriter(
          sets.stream().map(set -> new Publisher(set, token, client)).toList(), timeout);
    }
  }
}
