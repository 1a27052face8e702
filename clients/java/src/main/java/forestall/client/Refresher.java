package forestall.client;

import java.io.IOException;
import java.time.Duration;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.ThreadLocalRandom;

/**
 * Carries a follower's polls and downloads over HTTP. Downloads run beside the polls, and are
 * collected between them, so the follower needs no lock.
 */
final class Refresher implements Runnable {
  /** Beyond the time for which the poll may be held. */
  private static final Duration POLL_PATIENCE = Duration.ofSeconds(5);

  private static final Duration DOWNLOAD_PATIENCE = Duration.ofSeconds(30);
  private static final Duration LEAVE_PATIENCE = Duration.ofSeconds(1);

  private final Publisher publisher;
  private final String name;
  private final Follower follower;
  private final Health health;
  private final Backoff pollBackoff = new Backoff(1_000);
  private final Backoff downloadBackoff = new Backoff(30_000);

  /** Null if none is under way. Its result is null if it failed. */
  private FutureTask<Filter> download;

  private long downloadHash;

  /** A pause that doubles, with jitter so that readers spread out. */
  private static final class Backoff {
    private final long millisMax;
    private volatile long lastMillis;

    Backoff(long millisMax) {
      this.millisMax = millisMax;
    }

    void pause() throws InterruptedException {
      long millis = Math.min(Math.max(lastMillis * 2, 25), millisMax);
      lastMillis = millis;
      Thread.sleep(ThreadLocalRandom.current().nextLong(millis / 2, millis));
    }

    void reset() {
      lastMillis = 0;
    }
  }

  /** The name is null unless the reader is registered. */
  Refresher(Publisher publisher, String name, Follower follower, Health health) {
    this.publisher = publisher;
    this.name = name;
    this.follower = follower;
    this.health = health;
  }

  static Thread daemon(Runnable work, String name) {
    var thread = new Thread(work, name);
    thread.setDaemon(true);
    return thread;
  }

  /** Follows the feed until the reader is closed, or the thread interrupted. */
  @Override
  public void run() {
    try {
      while (!health.isClosed()) {
        step();
      }
    } catch (InterruptedException e) {
      health.close();
    } finally {
      follower.forget();
      abandonDownload();
    }
    if (name != null) {
      leave();
    }
  }

  private void step() throws InterruptedException {
    if (download != null && download.isDone()) {
      collectDownload();
    }
    Follower.Poll poll = follower.poll(Text.randomWord(8), Moment.now());
    if (poll == null) {
      collectDownload();
      return;
    }
    try {
      byte[] body = publisher.get(poll.route(name), POLL_PATIENCE.plusMillis(poll.waitMillis()));
      Reply reply = follower.receive(poll, body);
      String why = reply.why() == null ? null : publisher.describe(reply.why());
      health.noteReply(reply.validNanos() > 0, follower.wanted() != null, why);
      pollBackoff.reset();
    } catch (IOException | RuntimeException e) {
      fail(e, pollBackoff);
    }
    steerDownload();
  }

  /** Makes the download under way the one that the follower wants. */
  private void steerDownload() {
    Reply.Offer wanted = follower.wanted();
    if (wanted == null || wanted.hash() != downloadHash) {
      abandonDownload();
    }
    if (wanted != null && download == null) {
      downloadHash = wanted.hash();
      download = new FutureTask<>(() -> fetch(wanted.hash()));
      daemon(download, "forestall-ids-download").start();
    }
  }

  private Filter fetch(long hash) throws InterruptedException {
    try {
      Filter filter = publisher.download(hash, DOWNLOAD_PATIENCE);
      downloadBackoff.reset();
      health.noteDownload();
      return filter;
    } catch (IOException | RuntimeException | OutOfMemoryError e) {
      // A filter that is too large for the heap fails in one allocation, and leaves nothing behind.
      fail(e, downloadBackoff);
      return null;
    }
  }

  private void collectDownload() throws InterruptedException {
    try {
      follower.downloaded(download.get());
    } catch (ExecutionException e) {
      follower.downloaded(null);
      fail(e.getCause(), pollBackoff);
    }
    download = null;
  }

  private void abandonDownload() {
    if (download != null) {
      download.cancel(true);
      download = null;
    }
  }

  private void fail(Throwable failure, Backoff backoff) throws InterruptedException {
    if (Thread.interrupted()) {
      throw new InterruptedException();
    }
    health.noteFailure(publisher.blame(failure).getMessage());
    backoff.pause();
  }

  private void leave() {
    Thread.interrupted(); // The interrupt that stopped the polls must not stop this too.
    try {
      publisher.post("leave", "\"reader\":\"" + name + "\"", 1, LEAVE_PATIENCE);
    } catch (IOException | InterruptedException e) {
      Health.LOG.log(System.Logger.Level.DEBUG, "writers will wait out this reader's lease", e);
    }
  }
}
