package forestall.client;

import java.net.URI;
import java.net.http.HttpClient;
import java.time.Duration;
import java.util.Objects;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.atomic.LongAdder;

/**
 * A copy of one set's filter, which a daemon thread keeps current. "Absent" is a claim that
 * expires: without a live one, every answer is "maybe".
 *
 * <p>It is safe across threads. A lookup takes no lock, does no I/O and throws nothing.
 */
public final class IdReader implements AutoCloseable {
  private static final int NAME_LENGTH_MAX = 40;
  private static final long CLOSE_MILLIS_MAX = 2_000;

  private final Follower follower = new Follower();
  private final Health health = new Health();
  private final LongAdder absent = new LongAdder();
  private final Writes writes = new Writes();
  private final Thread thread;

  private IdReader(Publisher publisher, String name) {
    thread = Refresher.daemon(new Refresher(publisher, name, follower, health), "forestall-ids");
  }

  /** Describes a reader of a set, such as {@code http://127.0.0.1:7070/sets/products}. */
  public static Builder builder(URI set) {
    return new Builder(set);
  }

  /** Returns false only if the set does not hold the id. */
  public boolean mayContain(String id) {
    return check(id) != Answer.ABSENT;
  }

  /** Looks up a number's decimal text. */
  public boolean mayContain(long id) {
    return mayContain(Long.toString(id));
  }

  /**
   * Looks up a UUID. It returns true unless the keys are UUIDs, since text spells one many ways.
   */
  public boolean mayContain(UUID id) {
    Claim claim = claim();
    return id == null
        || !claim.hasKeys(KeyType.UUID)
        || checkUnder(claim, id.toString()) != Answer.ABSENT;
  }

  /** Like {@link #mayContain(String)}, with the reason for a "maybe". */
  public Answer check(String id) {
    return checkUnder(claim(), id);
  }

  /**
   * Blocks until the reader may say "absent". No program needs to wait: until then, it only saves
   * nothing.
   *
   * @return false if the time ran out, or the reader is closed; {@link #status} then says why
   */
  public boolean waitForClaim(Duration timeout) throws InterruptedException {
    return health.await(() -> claim().nanosLeft(Moment.now()) > 0, timeout);
  }

  /** Returns how the reader stands now. */
  public Status status() {
    return health.status(Duration.ofNanos(claim().nanosLeft(Moment.now())), absent.sum());
  }

  /**
   * Ends the claim and the reader's threads. A registered reader tells the publisher, so that no
   * writer waits for it. Afterwards every answer is {@link Answer#NO_CLAIM}.
   */
  @Override
  public void close() {
    if (health.close()) {
      thread.interrupt();
    }
    try {
      thread.join(CLOSE_MILLIS_MAX); // Only a name lookup that hangs takes this long.
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  Writes writes() {
    return writes;
  }

  Claim claim() {
    return health.isClosed() ? Claim.NONE : follower.claim();
  }

  Answer checkUnder(Claim claim, String id) {
    Answer answer = claim.check(id, Moment::now);
    if (answer == Answer.ABSENT) {
      absent.increment();
    }
    return answer;
  }

  /** How a reader stood at one moment. */
  public static final class Status {
    private final Duration claim;
    private final String trouble;
    private final long absent;
    private final long downloads;
    private final long failures;

    Status(Duration claim, String trouble, long absent, long downloads, long failures) {
      this.claim = claim;
      this.trouble = trouble;
      this.absent = absent;
      this.downloads = downloads;
      this.failures = failures;
    }

    /** Returns for how much longer the reader may say "absent": zero if it may not. */
    public Duration claim() {
      return claim;
    }

    /** Returns why the last poll or download brought no claim or no filter. */
    public Optional<String> trouble() {
      return Optional.ofNullable(trouble);
    }

    /** Returns how many lookups said "absent": the requests saved. */
    public long absent() {
      return absent;
    }

    /** Returns how many snapshots were downloaded. */
    public long downloads() {
      return downloads;
    }

    /** Returns how many polls and downloads failed. */
    public long failures() {
      return failures;
    }

    @Override
    public String toString() {
      return "Status[claim=%s, trouble=%s, absent=%s, downloads=%s, failures=%s]"
          .formatted(claim, trouble, absent, downloads, failures);
    }
  }

  /** A reader's settings. */
  public static final class Builder {
    private final URI set;
    private String token;
    private String name;
    private HttpClient client;

    private Builder(URI set) {
      this.set = Objects.requireNonNull(set);
    }

    /** Sets the publisher's read token. Null is none. */
    public Builder token(String token) {
      this.token = token;
      return this;
    }

    /**
     * Makes writers wait for this reader, so that it never calls an announced id absent. An
     * unregistered reader may do so for one lease longer; a registered one that stalls delays
     * writers by up to a lease.
     *
     * @param name up to 40 ASCII letters, digits, '.', '_' and '-'. It gains a random ending, so
     *     that readers may share it
     */
    public Builder register(String name) {
      if (name.length() > NAME_LENGTH_MAX || !Text.isWord(name)) {
        throw new IllegalArgumentException(
            "a reader's name is up to 40 ASCII letters, digits, '.', '_' and '-', with no '.'"
                + " first; %s is not".formatted(Text.quoted(name)));
      }
      this.name = name;
      return this;
    }

    /** Sets the client that reaches the publisher, as for TLS. It must not follow redirects. */
    public Builder httpClient(HttpClient client) {
      this.client = Objects.requireNonNull(client);
      return this;
    }

    /**
     * Starts to follow the set, and returns at once.
     *
     * @throws IllegalArgumentException if the URL, the token or the client cannot be used
     */
    public IdReader start() {
      // Two readers under one name would acknowledge for each other.
      String unique = name == null ? null : name + "-" + Text.randomWord(8);
      var reader = new IdReader(new Publisher(set, token, client), unique);
      reader.thread.start();
      return reader;
    }
  }
}
