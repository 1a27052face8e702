package forestall.client;

import forestall.client.Reply.Offer;
import forestall.client.Reply.Position;
import java.io.IOException;
import java.io.InputStream;

/**
 * The reader's rules: what to ask, and what a reply allows it to believe. It does no I/O, and one
 * thread drives it. A mistake here is a 404 for a row that exists.
 */
final class Follower {
  private static final long IDLE_WAIT_MILLIS = 250;
  private static final long WAIT_MILLIS_MAX = 10_000;

  /** All that other threads read. */
  private volatile Claim claim = Claim.NONE;

  /** The filter that answers lookups. This and the next three may be null. */
  private Replica held;

  /** The filter that is being replayed, to take its place. */
  private Replica next;

  /** The snapshot that should be downloading, to become the next. */
  private Offer wanted;

  private Moment deadline;
  private long lagNanos;
  private boolean isIdle;

  /** A request to the feed. It has no position if the reader holds no filter. */
  record Poll(String nonce, Position held, long waitMillis, Moment sent) {
    /** Needs no escaping, since every value is a word or a number. */
    String route(String reader) {
      String route = "feed?v=1&nonce=" + nonce + "&wait_ms=" + waitMillis;
      if (reader != null) {
        route += "&reader=" + reader;
      }
      if (held != null) {
        route += "&epoch=" + held.epoch() + "&snapshot=" + held.snapshot() + "&seq=" + held.seq();
      }
      return route;
    }
  }

  private record Replica(Filter filter, Position at) {
    /** Adds what the filter lacks, unless it would miss some additions before the reply's. */
    Replica apply(Reply reply) {
      if (at.seq() < reply.from()) {
        return this;
      }
      reply.insertInto(filter, at.seq());
      return new Replica(filter, at.withSeq(Math.max(at.seq(), reply.to())));
    }
  }

  /** Verifies that a file is whole, and the one that was offered. */
  static Filter readSnapshot(long hash, InputStream file, long sizeHint) throws IOException {
    FilterReader.Verified verified = FilterReader.read(file, sizeHint);
    if (verified.checksum() != hash) {
      throw new IOException("the download is not the snapshot " + Text.hex(hash));
    }
    return verified.filter();
  }

  Claim claim() {
    return claim;
  }

  Offer wanted() {
    return wanted;
  }

  /** The poll to send now, or null if there is nothing to feed until a download ends. */
  Poll poll(String nonce, Moment now) {
    swapIfReady();
    publish();
    if (held == null && wanted != null) {
      return null;
    }
    long left = claim.nanosLeft(now);
    long wait = left == 0 && isIdle ? IDLE_WAIT_MILLIS : left / 3 / 1_000_000;
    Position at = held == null ? null : held.at().withSeq((next == null ? held : next).at().seq());
    return new Poll(nonce, at, Math.min(wait, WAIT_MILLIS_MAX), now);
  }

  /** Takes the body that answered the last poll. An exception has ended the claim. */
  Reply receive(Poll poll, byte[] body) throws IOException {
    try {
      Reply reply = Reply.parse(body);
      Json.require(reply.nonce().equals(poll.nonce()), "nonce", "the poll's; is the feed cached?");
      believe(poll, reply);
      return reply;
    } catch (Json.MalformedException e) {
      deadline = null;
      throw new IOException("the reply is refused: " + e.getMessage(), e);
    } finally {
      publish();
    }
  }

  /** Ends the download of the wanted snapshot. The filter is null if that failed. */
  void downloaded(Filter filter) {
    if (filter != null) {
      next = new Replica(filter, wanted.at());
    }
    wanted = null;
  }

  void forget() {
    held = null;
    next = null;
    wanted = null;
    deadline = null;
    publish();
  }

  private void believe(Poll poll, Reply reply) {
    lagNanos = reply.lagNanos();
    isIdle = reply.validNanos() == 0 && reply.added().isEmpty();
    Position asked = poll.held();
    boolean isSameEpoch = asked != null && asked.epoch().equals(reply.epoch());
    if (isSameEpoch && reply.from() == asked.seq()) {
      next = next == null ? null : next.apply(reply);
      held = held.apply(reply);
      if (reply.validNanos() > 0) {
        deadline = poll.sent().plus(reply.validNanos() / 100 * 98);
      }
    } else if (isSameEpoch && asked.seq() < held.at().seq()) {
      next = null; // A gap in the replay leaves the held filter as good as it was.
    } else {
      forget();
    }
    if (!swapIfReady() && next == null && wanted == null) {
      wanted = reply.offer();
    }
  }

  /** Never during a poll, whose reply is for the snapshot that it named. */
  private boolean swapIfReady() {
    if (next == null || (held != null && next.at().seq() < held.at().seq())) {
      return false;
    }
    held = next;
    next = null;
    isIdle = false;
    return true;
  }

  private void publish() {
    claim = held == null ? Claim.NONE : new Claim(held.filter(), deadline, lagNanos);
  }
}
