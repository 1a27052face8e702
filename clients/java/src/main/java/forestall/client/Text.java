package forestall.client;

import java.security.SecureRandom;
import java.util.HexFormat;
import java.util.regex.Pattern;

/** The kinds of text that the format and the protocol use. */
final class Text {
  static final String WORD_RULE =
      "1 to 64 ASCII letters, digits, '.', '_' and '-', with no '.' first";

  private static final Pattern WORD = Pattern.compile("[A-Za-z0-9_-][A-Za-z0-9._-]{0,63}");
  private static final SecureRandom RANDOM = new SecureRandom();

  private Text() {}

  /** Whether the text can name a set, a reader, a ticket or an epoch. */
  static boolean isWord(String text) {
    return WORD.matcher(text).matches();
  }

  static String randomWord(int bytes) {
    byte[] random = new byte[bytes];
    RANDOM.nextBytes(random);
    return HexFormat.of().formatHex(random);
  }

  static String hex(long hash) {
    return HexFormat.of().toHexDigits(hash);
  }

  static boolean isLowerHex(String text) {
    return text.chars().allMatch(c -> (c >= '0' && c <= '9') || (c >= 'a' && c <= 'f'));
  }

  /** Whether every surrogate is one of a pair. */
  static boolean isUnicode(String text) {
    for (int i = 0; i < text.length(); i++) {
      if (Character.isSurrogate(text.charAt(i))) {
        return text.codePoints().noneMatch(c -> Character.getType(c) == Character.SURROGATE);
      }
    }
    return true;
  }

  /** Makes another's words fit for one line of a log or a terminal. */
  static String printable(String text) {
    return text.substring(0, Math.min(text.length(), 300))
        .replaceAll("[\\p{C}\\p{Zl}\\p{Zp}]", " ");
  }

  static String quoted(String text) {
    return '"' + printable(text) + '"';
  }
}
