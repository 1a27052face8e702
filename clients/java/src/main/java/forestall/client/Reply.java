package forestall.client;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import com.dynatrace.hash4j.hashing.Hashing;
import java.util.HexFormat;

/**
 * The feed's answer to a poll.
 *
 * @param from where the additions start, or -1 if the publisher cannot go on from the poll
 * @param added 32 hexadecimal digits for each addition
 * @param stalenessNanos 0 if the set has no staleness bound
 * @param offer null if there is nothing to download
 * @param why null unless the publisher says why there is no claim
 */
record Reply(
    String nonce,
    String epoch,
    long from,
    String added,
    long validNanos,
    long leaseNanos,
    long stalenessNanos,
    Offer offer,
    String why) {
  private static final int TRAILER_BYTES = 20;

  /** How far a filter has come. */
  record Position(String epoch, long snapshot, long seq) {
    Position withSeq(long seq) {
      return new Position(epoch, snapshot, seq);
    }
  }

  /** A snapshot to download, and where to replay it from. */
  record Offer(long hash, Position at) {}

  static Reply parse(byte[] body) throws Json.MalformedException {
    int length = Math.max(body.length - TRAILER_BYTES, 0);
    String trailer = "\n\"" + Text.hex(Hashing.xxh64().hashBytesToLong(body, 0, length)) + "\"\n";
    if (!new String(body, length, body.length - length, ISO_8859_1).equals(trailer)) {
      throw new Json.MalformedException("it is damaged, or not a publisher's");
    }
    Json reply = Json.parseMessage(body, length);
    // These two go unused, but a reply in which they are unsound is not believed.
    reply.text("mode");
    if (reply.has("covers")) {
      reply.number("covers");
    }
    String epoch = reply.word("epoch");
    String added = reply.text("added");
    Json.require(
        added.length() % 32 == 0 && Text.isLowerHex(added),
        "added",
        "32 hexadecimal digits for each key");
    return new Reply(
        reply.word("nonce"),
        epoch,
        reply.has("from") ? reply.number("from") : -1,
        added,
        nanos(reply.number("valid_ms")),
        nanos(reply.number("lease_ms")),
        reply.has("staleness_ms") ? nanos(reply.number("staleness_ms")) : 0,
        reply.has("snapshot") ? offerOf(reply.object("snapshot"), epoch) : null,
        reply.has("why") ? reply.text("why") : null);
  }

  /** For how long after its commit a row may be called absent, with 2% for the clocks' rates. */
  long lagNanos() {
    return Math.max(leaseNanos, stalenessNanos) / 100 * 102;
  }

  /** The sequence number after the last addition. */
  long to() {
    return from + added.length() / 32;
  }

  /** Inserts the additions from the sequence number {@code seq} on. */
  void insertInto(Filter filter, long seq) {
    for (long next = seq; next < to(); next++) {
      int at = (int) (next - from) * 32;
      filter.insert(
          HexFormat.fromHexDigitsToLong(added, at, at + 16),
          HexFormat.fromHexDigitsToLong(added, at + 16, at + 32));
    }
  }

  private static Offer offerOf(Json offer, String epoch) throws Json.MalformedException {
    var at = new Position(epoch, offer.number("number"), offer.number("seq"));
    return new Offer(offer.hash("hash"), at);
  }

  /** Stops at some decades, so that no sum of times overflows. */
  private static long nanos(long millis) {
    return Math.min(millis, 1L << 40) * 1_000_000;
  }
}
