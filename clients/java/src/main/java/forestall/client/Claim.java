package forestall.client;

import java.util.function.Supplier;

/**
 * All that a lookup touches. A new one is published after each reply, so a deadline is never seen
 * before its additions.
 *
 * @param filter null until there is one
 * @param deadline until when the filter may say "absent", or null if it may not
 * @param lagNanos for how long after its commit a row may be called absent
 */
record Claim(Filter filter, Moment deadline, long lagNanos) {
  static final Claim NONE = new Claim(null, null, 0);

  private static final int DOTS_MAX = 8;

  /** Reads the clock only if the filter lacks the id. */
  Answer check(String id, Supplier<Moment> clock) {
    if (filter == null) {
      return Answer.NO_CLAIM;
    }
    byte[] key = id == null ? null : filter.keyType().canonical(id);
    if (key == null) {
      return Answer.ODD_SPELLING;
    } else if (filter.holds(key)) {
      return Answer.PASSES;
    }
    return nanosLeft(clock.get()) > 0 ? Answer.ABSENT : Answer.NO_CLAIM;
  }

  /** Whether what comes before any of the dots may be an id, as in {@code post-6.json}. */
  boolean hasKnownStem(String id) {
    int dots = 0;
    for (int at = id.indexOf('.', 1); at >= 0; at = id.indexOf('.', at + 1)) {
      dots++;
      if (dots > DOTS_MAX || check(id.substring(0, at), Moment::now) != Answer.ABSENT) {
        return true;
      }
    }
    return false;
  }

  boolean hasKeys(KeyType type) {
    return filter != null && filter.keyType() == type;
  }

  long nanosLeft(Moment now) {
    return deadline == null ? 0 : now.until(deadline);
  }
}
