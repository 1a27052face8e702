package forestall.client;

import static forestall.client.FilterFormatException.damaged;

import com.dynatrace.hash4j.hashing.HashStream64;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;

/** Reads a filter's file in one pass. Whatever it lets through may call a key absent. */
final class FilterReader {
  private static final int HEADER_BYTES_MAX = 64 << 10;

  private final InputStream in;
  private final byte[] buffer = new byte[32 << 10];
  private int position;
  private int limit;

  record Verified(Filter filter, long checksum) {}

  private FilterReader(InputStream in) {
    this.in = in;
  }

  /** The hint is the file's length, if that is known. */
  static Verified read(InputStream in, long sizeHint) throws IOException {
    var reader = new FilterReader(in);
    byte[] line = reader.headerLine();
    try {
      Json fields = Json.parse(line, line.length);
      Header header = Header.from(fields);
      long checksum = fields.object("forestall").hash("xxh64");
      return new Verified(new Filter(header, reader.words(header, checksum, sizeHint)), checksum);
    } catch (Json.MalformedException e) {
      throw damaged("in its header, " + e.getMessage());
    }
  }

  private byte[] headerLine() throws IOException {
    if (peek() == 0xfe || peek() == 0xff) {
      throw damaged("it was saved as UTF-16, and must be UTF-8");
    }
    boolean isMarkSound = !take(0xef) || (take(0xbb) && take(0xbf));
    skipSpace();
    if (!isMarkSound || peek() != '{') {
      throw damaged(peek() < 0 ? "it is empty" : "it does not start with a JSON header");
    }
    var line = new ByteArrayOutputStream();
    while (!take('\n')) {
      if (peek() < 0) {
        throw damaged("no second line follows its header");
      }
      line.write(buffer[position++]);
      if (line.size() == HEADER_BYTES_MAX) {
        throw damaged("its header does not end within 64 KiB");
      }
    }
    return line.toByteArray();
  }

  private long[] words(Header header, long claimed, long sizeHint) throws IOException {
    skipSpace();
    if (!take('"')) {
      throw damaged("its second line is not a quoted string");
    }
    HashStream64 checksum = header.newChecksum();
    var bits = new BitDecoder(header, sizeHint);
    while (!take('"')) {
      if (peek() < 0) {
        throw damaged("its second line is cut short");
      }
      int end = position;
      while (end < limit && buffer[end] != '"') {
        end++;
      }
      checksum.putBytes(buffer, position, end - position);
      bits.write(buffer, position, end - position);
      position = end;
    }
    skipSpace();
    if (peek() >= 0) {
      throw damaged("text follows its second line");
    } else if (!bits.isComplete()) {
      throw damaged("its second line is too short for " + header.bits() + " bits");
    } else if (checksum.getAsLong() != claimed) {
      throw damaged("its checksum does not match");
    }
    return bits.finish();
  }

  private void skipSpace() throws IOException {
    while (" \t\n\f\r".indexOf(peek()) >= 0) {
      position++;
    }
  }

  private boolean take(int expected) throws IOException {
    boolean isNext = peek() == expected;
    position += isNext ? 1 : 0;
    return isNext;
  }

  /** The next byte, or -1 at the end. */
  private int peek() throws IOException {
    while (position == limit) {
      position = 0;
      limit = in.read(buffer);
    }
    return limit < 0 ? -1 : buffer[position] & 0xff;
  }
}
