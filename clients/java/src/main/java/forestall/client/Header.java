package forestall.client;

import static java.nio.charset.StandardCharsets.US_ASCII;

import com.dynatrace.hash4j.hashing.HashStream64;
import com.dynatrace.hash4j.hashing.Hashing;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.math.MathContext;
import java.math.RoundingMode;
import java.util.List;
import java.util.Locale;

/** A filter's first line, apart from the checksum. The keys and the seed are unsigned. */
record Header(long keys, double rate, long bits, int probes, long seed, KeyType keyType) {
  private static final String VERSION = "forestall-1";
  private static final double LN_2 = 0.6931471805599453;

  /** Double hashing errs far above its plan in smaller filters. */
  private static final long BITS_MIN = 1 << 15;

  private static final long BITS_MAX = 1L << 36;

  /** What a writer rounds that up to. */
  private static final long BITS_MAX_PRIME = BITS_MAX + 31;

  /** Sizes a filter. Every writer does this arithmetic in the same order. */
  static Header plan(long keys, double rate, long seed, KeyType keyType) {
    double ideal = -(double) keys * Math.log(rate) / (LN_2 * LN_2);
    if (ideal > (double) BITS_MAX) {
      throw new IllegalArgumentException(keys + " keys need over 2^36 bits; raise the rate");
    }
    long floor = Math.max((long) Math.ceil(ideal), BITS_MIN);
    long bits = BigInteger.valueOf(floor - 1).nextProbablePrime().longValue();
    int probes = (int) Math.max(1, Math.round(-Math.log(rate) / LN_2));
    return new Header(keys, rate, bits, probes, seed, keyType);
  }

  static Header from(Json line) throws Json.MalformedException, FilterFormatException {
    if (!line.text("version").equals(VERSION)) {
      throw FilterFormatException.unknown("version", line.text("version"));
    }
    Json bloom = line.object("bloom");
    return new Header(
        bloom.unsigned("n"),
        bloom.decimal("p"),
        bloom.integer("m", 1, BITS_MAX_PRIME),
        (int) bloom.integer("k", 1, 255),
        bloom.unsigned("s"),
        keyTypeOf(line.object("forestall").text("key")));
  }

  String line(long checksum) {
    return String.format(
        Locale.ROOT,
        "{\"version\":\"%s\",\"bloom\":{\"n\":%s,\"p\":%s,\"m\":%d,\"k\":%d,\"s\":%s},"
            + "\"forestall\":{\"key\":\"%s\",\"xxh64\":\"%016x\"}}",
        VERSION,
        Long.toUnsignedString(keys),
        rateText(),
        bits,
        probes,
        Long.toUnsignedString(seed),
        keyType.tag(),
        checksum);
  }

  /** A hash that has yet to be given the second line's text. */
  HashStream64 newChecksum() {
    HashStream64 parameters = Hashing.xxh64().hashStream();
    parameters.putLong(keys).putDouble(rate).putLong(bits).putLong(probes).putLong(seed);
    parameters.putBytes(keyType.tag().getBytes(US_ASCII));
    return Hashing.xxh64(parameters.getAsLong()).hashStream();
  }

  /** The bit that a key's probe number {@code i} looks at. */
  long probe(long h1, long h2, int i) {
    return Long.remainderUnsigned(h1 + i * h2, bits);
  }

  int wordCount() {
    return (int) ((bits + 63) / 64);
  }

  /** As every writer spells it: 0.00001, and below that 1e-6. */
  private String rateText() {
    BigDecimal shortest = shortestDecimal(rate).stripTrailingZeros();
    if (rate >= 1e-5) {
      return shortest.toPlainString();
    }
    int exponent = shortest.precision() - shortest.scale() - 1;
    return shortest.scaleByPowerOfTen(-exponent).toPlainString() + "e" + exponent;
  }

  /** Before Java 19, {@link Double#toString} sometimes gives a digit too many. */
  private static BigDecimal shortestDecimal(double number) {
    for (int digits = 1; ; digits++) {
      // Above a power of two, the next double is twice as far away as below it.
      for (RoundingMode mode : List.of(RoundingMode.HALF_EVEN, RoundingMode.UP)) {
        var decimal = new BigDecimal(number, new MathContext(digits, mode));
        if (Double.parseDouble(decimal.toString()) == number) {
          return decimal;
        }
      }
    }
  }

  private static KeyType keyTypeOf(String tag) throws FilterFormatException {
    for (KeyType type : KeyType.values()) {
      if (type.tag().equals(tag)) {
        return type;
      }
    }
    throw FilterFormatException.unknown("key type", tag);
  }
}
