package forestall.client;

/** What an {@link IdReader} knows of an id. Every answer but {@link #ABSENT} means "maybe". */
public enum Answer {
  /** The set does not hold the id. */
  ABSENT,
  /** The id is in the set, or a false positive. */
  PASSES,
  /** The id has no canonical spelling, as with {@code 042}, so the filter was not asked. */
  ODD_SPELLING,
  /** The reader has no filter yet, or its claim has ended. */
  NO_CLAIM
}
