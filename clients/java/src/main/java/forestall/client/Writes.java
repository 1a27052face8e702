package forestall.client;

/** A program's own writes, which its reader may learn of late. */
final class Writes {
  private volatile State state = new State(0, false, 0);

  private record State(int underWay, boolean anyEnded, long lastEndNanos) {}

  synchronized void begin() {
    state = new State(state.underWay() + 1, state.anyEnded(), state.lastEndNanos());
  }

  synchronized void end(long nowNanos) {
    boolean isLatest = !state.anyEnded() || nowNanos - state.lastEndNanos() > 0;
    state = new State(state.underWay() - 1, true, isLatest ? nowNanos : state.lastEndNanos());
  }

  /** Whether none is under way, and none has ended within the lag. It takes no lock. */
  boolean areSettled(long lagNanos, long nowNanos) {
    State seen = state;
    return seen.underWay() == 0 && (!seen.anyEnded() || nowNanos - seen.lastEndNanos() >= lagNanos);
  }
}
