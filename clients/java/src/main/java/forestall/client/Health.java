package forestall.client;

import java.time.Duration;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;

/** What a reader's threads report, and who waits on it. Lookups never take its lock. */
final class Health {
  static final System.Logger LOG = System.getLogger("forestall.client");

  private volatile boolean isClosed;
  private String trouble;
  private long downloads;
  private long failures;

  boolean isClosed() {
    return isClosed;
  }

  /** Returns whether this was the first call. */
  synchronized boolean close() {
    final boolean wasOpen = !isClosed;
    isClosed = true;
    notifyAll();
    return wasOpen;
  }

  synchronized void noteReply(boolean hasClaim, boolean isDownloading, String why) {
    if (hasClaim) {
      trouble = null;
      notifyAll();
    } else if (!isDownloading || trouble == null) {
      // A download's failure says more than "the reader holds no snapshot".
      trouble = why;
    }
  }

  synchronized void noteDownload() {
    downloads++;
  }

  void noteFailure(String why) {
    boolean isNew;
    synchronized (this) {
      isNew = !why.equals(trouble);
      trouble = why;
      failures++;
    }
    if (isNew) {
      LOG.log(System.Logger.Level.WARNING, "the id filter could not be refreshed: " + why);
    }
  }

  synchronized boolean await(BooleanSupplier hasClaim, Duration timeout)
      throws InterruptedException {
    long start = System.nanoTime();
    while (!hasClaim.getAsBoolean()) {
      long left = Math.max(0, TimeUnit.NANOSECONDS.convert(timeout)) - (System.nanoTime() - start);
      if (left <= 0 || isClosed) {
        return false;
      }
      TimeUnit.NANOSECONDS.timedWait(this, left);
    }
    return true;
  }

  synchronized IdReader.Status status(Duration claim, long absent) {
    return new IdReader.Status(claim, trouble, absent, downloads, failures);
  }
}
