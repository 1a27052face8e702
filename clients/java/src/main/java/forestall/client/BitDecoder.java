package forestall.client;

import java.util.Arrays;

/**
 * Packs a second line into words as it arrives. Its memory follows the text that it has been given,
 * since a damaged header may ask for gigabytes.
 */
final class BitDecoder {
  private static final byte[] SEXTETS = sextets();

  private final int wordCount;
  private long charactersLeft;
  private long[] words;
  private int count;

  /** The next word, as far as it has come. */
  private long partial;

  private int filled;

  BitDecoder(Header header, long sizeHint) {
    wordCount = header.wordCount();
    charactersLeft = (header.bits() + 5) / 6;
    words = new long[(int) Math.min(wordCount, Math.max(sizeHint, 0) / 10 + 1024)];
  }

  void write(byte[] text, int start, int length) {
    int used = (int) Math.min(length, charactersLeft);
    charactersLeft -= used;
    for (int i = start; i < start + used; i++) {
      long sextet = (long) SEXTETS[text[i] & 0xff] << 58;
      partial |= sextet >>> filled;
      filled += 6;
      if (filled >= 64) {
        push();
        filled -= 64;
        partial = sextet << (6 - filled);
      }
    }
  }

  boolean isComplete() {
    return charactersLeft == 0;
  }

  long[] finish() {
    if (count < wordCount) {
      push();
    }
    return words;
  }

  private void push() {
    if (count == words.length) {
      words = Arrays.copyOf(words, (int) Math.min(wordCount, 2L * count));
    }
    words[count++] = partial;
  }

  /** A character that is not Base64 is damage, which must never make a key absent: all ones. */
  private static byte[] sextets() {
    String alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    byte[] table = new byte[256];
    for (int character = 0; character < table.length; character++) {
      table[character] = (byte) (alphabet.indexOf(character) & 0x3f);
    }
    return table;
  }
}
