package forestall.client;

/** A set of keys' two hashes, with open addressing, so that no key costs an object. */
final class HashPairs {
  private static final int LONGS_MAX = 1 << 30;

  /** Pairs lie side by side. Two zeros are an empty slot, which no key can be found to hash to. */
  private long[] slots = new long[64];

  private int size;

  int size() {
    return size;
  }

  void add(long h1, long h2) {
    if (size >= slots.length / 8 * 3) {
      grow();
    }
    if (put(slots, h1, h2)) {
      size++;
    }
  }

  void insertInto(Filter filter) {
    for (int i = 0; i < slots.length; i += 2) {
      if ((slots[i] | slots[i + 1]) != 0) {
        filter.insert(slots[i], slots[i + 1]);
      }
    }
  }

  private void grow() {
    if (slots.length == LONGS_MAX) {
      throw new IllegalStateException(
          "a builder takes " + size + " keys; for more, use `forestall filter build`");
    }
    long[] larger = new long[slots.length * 2];
    for (int i = 0; i < slots.length; i += 2) {
      if ((slots[i] | slots[i + 1]) != 0) {
        put(larger, slots[i], slots[i + 1]);
      }
    }
    slots = larger;
  }

  private static boolean put(long[] slots, long h1, long h2) {
    int mask = slots.length - 2;
    int i = (int) h1 & mask;
    for (; (slots[i] | slots[i + 1]) != 0; i = (i + 2) & mask) {
      if (slots[i] == h1 && slots[i + 1] == h2) {
        return false;
      }
    }
    slots[i] = h1;
    slots[i + 1] = h2;
    return true;
  }
}
