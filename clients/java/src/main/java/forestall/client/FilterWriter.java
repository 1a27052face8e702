package forestall.client;

import static java.nio.charset.StandardCharsets.US_ASCII;

import com.dynatrace.hash4j.hashing.HashStream64;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Base64;

/** Writes a filter's file in pieces, so that none is too large for an array. */
final class FilterWriter {
  /** A multiple of three bytes needs no padding. */
  private static final int PIECE_WORDS = 3 << 10;

  private FilterWriter() {}

  static void write(Header header, long[] words, OutputStream out) throws IOException {
    HashStream64 checksum = header.newChecksum();
    for (int start = 0; start < words.length; start += PIECE_WORDS) {
      checksum.putBytes(piece(header, words, start));
    }
    out.write((header.line(checksum.getAsLong()) + "\n\"").getBytes(US_ASCII));
    for (int start = 0; start < words.length; start += PIECE_WORDS) {
      out.write(piece(header, words, start));
    }
    out.write("\"\n".getBytes(US_ASCII));
  }

  private static byte[] piece(Header header, long[] words, int start) {
    int count = Math.min(PIECE_WORDS, words.length - start);
    byte[] raw = new byte[count * 8];
    ByteBuffer.wrap(raw).asLongBuffer().put(words, start, count);
    long left = (header.bits() + 7) / 8 - start * 8L;
    return Base64.getEncoder().encode(left < raw.length ? Arrays.copyOf(raw, (int) left) : raw);
  }
}
