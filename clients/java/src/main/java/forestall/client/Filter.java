package forestall.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.dynatrace.hash4j.hashing.Hasher64;
import com.dynatrace.hash4j.hashing.Hashing;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Objects;
import java.util.UUID;

/**
 * A Bloom filter that every Forestall client reads alike. It is immutable, and so safe across
 * threads.
 *
 * <pre>{@code
 * Filter filter = Filter.builder().rate(1e-7).addAll(List.of("/", "/about")).build();
 * Filter copy = Filter.fromBytes(filter.toBytes());
 * }</pre>
 */
public final class Filter {
  private final Header header;
  private final Hasher64 first;
  private final Hasher64 second;

  /** The first bit is the most significant, as in the file. */
  private final long[] words;

  Filter(Header header, long[] words) {
    this.header = header;
    this.words = words;
    first = Hashing.xxh64(header.seed());
    second = Hashing.xxh64(header.seed() + 1);
  }

  /** Starts a filter of text keys, with a rate of 0.001 and a seed of 0. */
  public static Builder builder() {
    return new Builder();
  }

  /** Opens a filter's file, and verifies its checksum. It does not keep the array. */
  public static Filter fromBytes(byte[] file) throws FilterFormatException {
    try {
      return FilterReader.read(new ByteArrayInputStream(file), file.length).filter();
    } catch (FilterFormatException e) {
      throw e;
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** Like {@link #fromBytes}, for a file of any size. */
  public static Filter readFrom(Path file) throws IOException {
    try (InputStream in = Files.newInputStream(file)) {
      return FilterReader.read(in, Files.size(file)).filter();
    }
  }

  /** Like {@link #fromBytes}, for a stream, which it reads to its end and leaves open. */
  public static Filter readFrom(InputStream in) throws IOException {
    return FilterReader.read(in, 0).filter();
  }

  /** Returns the filter's file. For one of over 2 GiB, use {@link #writeTo}. */
  public byte[] toBytes() {
    var file = new ByteArrayOutputStream();
    try {
      writeTo(file);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return file.toByteArray();
  }

  /** Writes the filter's file, and leaves the stream open. */
  public void writeTo(OutputStream out) throws IOException {
    FilterWriter.write(header, words, out);
  }

  /**
   * Returns false only if the filter does not hold the key. It returns true for a key that has no
   * {@linkplain KeyType canonical spelling}, such as one with a lone surrogate.
   */
  public boolean mayContain(String key) {
    byte[] canonical = header.keyType().canonical(key);
    return canonical == null || holds(canonical);
  }

  /** Looks up a key that is given as bytes. Text is UTF-8. */
  public boolean mayContain(byte[] key) {
    byte[] canonical = header.keyType().canonical(key);
    return canonical == null || holds(canonical);
  }

  /** Looks up a number's decimal text. */
  public boolean mayContain(long key) {
    return mayContain(Long.toString(key));
  }

  /**
   * Looks up a UUID. It returns true unless the keys are UUIDs, since text spells one many ways.
   */
  public boolean mayContain(UUID key) {
    return keyType() != KeyType.UUID || mayContain(key.toString());
  }

  /** Returns what the filter's keys spell. */
  public KeyType keyType() {
    return header.keyType();
  }

  /**
   * Probes three bits for each branch. Half of all bits are set, so a branch on one bit is a coin
   * toss for the processor, whereas three turn away seven absent keys in eight.
   */
  boolean holds(byte[] canonical) {
    long h1 = first.hashBytesToLong(canonical);
    long h2 = second.hashBytesToLong(canonical);
    int i = 0;
    for (; i + 3 <= header.probes(); i += 3) {
      if ((asSign(h1, h2, i) & asSign(h1, h2, i + 1) & asSign(h1, h2, i + 2)) >= 0) {
        return false;
      }
    }
    for (; i < header.probes(); i++) {
      if (asSign(h1, h2, i) >= 0) {
        return false;
      }
    }
    return true;
  }

  /**
   * Only for a filter that no user holds. One thread may insert beside lookups, since a word only
   * gains bits. It must then publish the filter again.
   */
  void insert(long h1, long h2) {
    for (int i = 0; i < header.probes(); i++) {
      long bit = header.probe(h1, h2, i);
      words[(int) (bit >>> 6)] |= Long.MIN_VALUE >>> bit;
    }
  }

  private long asSign(long h1, long h2, int i) {
    long bit = header.probe(h1, h2, i);
    return words[(int) (bit >>> 6)] << bit;
  }

  /**
   * Collects keys, and then makes a filter of the right size for them. Neither order nor repeats
   * change the result. It keeps hashes, not keys, and is not safe across threads.
   */
  public static final class Builder {
    private final HashPairs hashes = new HashPairs();
    private double rate = 0.001;
    private KeyType keyType = KeyType.TEXT;
    private long seed;
    private Hasher64 first = Hashing.xxh64(0);
    private Hasher64 second = Hashing.xxh64(1);

    private Builder() {}

    /** Sets the share of other keys that may pass: from 1e-30 to below 1. */
    public Builder rate(double rate) {
      if (!(rate >= 1e-30 && rate < 1)) {
        throw new IllegalArgumentException("a rate must be from 1e-30 to below 1, not " + rate);
      }
      this.rate = rate;
      return this;
    }

    /** Sets the hash's seed, from 0 to below 2^53. Call it before adding keys. */
    public Builder seed(long seed) {
      if (seed < 0 || seed > Json.NUMBER_MAX) {
        throw new IllegalArgumentException("a seed must be from 0 to below 2^53, not " + seed);
      }
      requireNoKeys("seed");
      this.seed = seed;
      first = Hashing.xxh64(seed);
      second = Hashing.xxh64(seed + 1);
      return this;
    }

    /** Sets what the keys spell. Call it before adding keys. */
    public Builder keyType(KeyType keyType) {
      requireNoKeys("key type");
      this.keyType = Objects.requireNonNull(keyType);
      return this;
    }

    /**
     * Adds a key.
     *
     * @throws IllegalArgumentException if it has no {@linkplain KeyType canonical spelling}
     */
    public Builder add(String key) {
      byte[] canonical = keyType.canonical(key);
      if (canonical == null) {
        throw new IllegalArgumentException(
            Text.quoted(key)
                + (keyType == KeyType.TEXT
                    ? " has a lone surrogate, and so no UTF-8"
                    : " is not a canonical " + keyType + "; mend it, or use KeyType.TEXT"));
      }
      return addCanonical(canonical);
    }

    /** Adds a key that is given as bytes. Text is UTF-8. */
    public Builder add(byte[] key) {
      return keyType == KeyType.TEXT ? addCanonical(key) : add(new String(key, UTF_8));
    }

    /** Adds a number's decimal text. */
    public Builder add(long key) {
      return add(Long.toString(key));
    }

    /** Adds a UUID. The key type must be {@link KeyType#UUID}. */
    public Builder add(UUID key) {
      if (keyType != KeyType.UUID) {
        throw new IllegalArgumentException("set the key type to UUID, or add the UUID's text");
      }
      return add(key.toString());
    }

    /** Adds each of the keys. */
    public Builder addAll(Iterable<String> keys) {
      keys.forEach(this::add);
      return this;
    }

    /**
     * Makes a filter of the distinct keys so far.
     *
     * @throws IllegalArgumentException if that needs more than 2^36 bits
     */
    public Filter build() {
      Header header = Header.plan(hashes.size(), rate, seed, keyType);
      var filter = new Filter(header, new long[header.wordCount()]);
      hashes.insertInto(filter);
      return filter;
    }

    private Builder addCanonical(byte[] key) {
      hashes.add(first.hashBytesToLong(key), second.hashBytesToLong(key));
      return this;
    }

    private void requireNoKeys(String setting) {
      if (hashes.size() > 0) {
        throw new IllegalStateException("set the " + setting + " before adding keys");
      }
    }
  }
}
