package forestall.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import java.util.Locale;

/**
 * What a filter's keys spell.
 *
 * <p>A database may take {@code 042} for the id 42. So each type has one canonical spelling, and a
 * key that is spelled otherwise is never called absent.
 */
public enum KeyType {
  /** Any text, compared as the bytes of its UTF-8. */
  TEXT,
  /** Decimal integers, without a plus sign or leading zeros. */
  INT,
  /** UUIDs with dashes, in either case. */
  UUID;

  private static final int CAPITAL = 1;
  private static final int NOT_HEX = 2;
  private static final byte[] HEX_CLASSES = hexClasses();

  /** The name that files use. */
  String tag() {
    return name().toLowerCase(Locale.ROOT);
  }

  /** The spelling that a filter of this type holds, or null if the key has none. */
  byte[] canonical(String key) {
    // Encoding would turn a lone surrogate into a question mark, which is another key.
    return this == TEXT && !Text.isUnicode(key) ? null : canonical(key.getBytes(UTF_8));
  }

  byte[] canonical(byte[] key) {
    return switch (this) {
      case TEXT -> key;
      case INT -> isPlainInteger(key) ? key : null;
      case UUID -> canonicalUuid(key);
    };
  }

  private static boolean isPlainInteger(byte[] key) {
    int start = key.length > 0 && key[0] == '-' ? 1 : 0;
    if (start == key.length || key[start] == '0') {
      return key.length == 1 && start == 0;
    }
    for (int i = start; i < key.length; i++) {
      if (key[i] < '0' || key[i] > '9') {
        return false;
      }
    }
    return true;
  }

  private static byte[] canonicalUuid(byte[] key) {
    if (key.length != 36 || key[8] != '-' || key[13] != '-' || key[18] != '-' || key[23] != '-') {
      return null;
    }
    int classes = classesOf(key, 0) | classesOf(key, 4) | classesOf(key, 9) | classesOf(key, 14);
    classes |= classesOf(key, 19) | classesOf(key, 24) | classesOf(key, 28) | classesOf(key, 32);
    if (classes == CAPITAL) {
      return new String(key, UTF_8).toLowerCase(Locale.ROOT).getBytes(UTF_8);
    }
    return classes == 0 ? key : null;
  }

  /** Looks at four bytes without a branch, since digits and letters come in no pattern. */
  private static int classesOf(byte[] key, int at) {
    return HEX_CLASSES[key[at] & 0xff]
        | HEX_CLASSES[key[at + 1] & 0xff]
        | HEX_CLASSES[key[at + 2] & 0xff]
        | HEX_CLASSES[key[at + 3] & 0xff];
  }

  private static byte[] hexClasses() {
    byte[] classes = new byte[256];
    Arrays.fill(classes, (byte) NOT_HEX);
    Arrays.fill(classes, '0', '9' + 1, (byte) 0);
    Arrays.fill(classes, 'a', 'f' + 1, (byte) 0);
    Arrays.fill(classes, 'A', 'F' + 1, (byte) CAPITAL);
    return classes;
  }
}
