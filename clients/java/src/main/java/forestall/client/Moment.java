package forestall.client;

/**
 * A time on two clocks, in nanoseconds. The steady one may stand still while the machine is
 * suspended, and the wall clock may be set back, so a claim ends when either says so.
 */
record Moment(long steady, long wall) {
  static Moment now() {
    return new Moment(System.nanoTime(), System.currentTimeMillis() * 1_000_000);
  }

  Moment plus(long nanos) {
    return new Moment(steady + nanos, wall + nanos);
  }

  /** The time until either clock reaches {@code later}, or 0 if one has. */
  long until(Moment later) {
    return Math.max(0, Math.min(later.steady - steady, later.wall - wall));
  }
}
