package forestall.client;

import java.io.IOException;

/** A filter's file is damaged, or of a version that this client does not know. */
public final class FilterFormatException extends IOException {
  private static final long serialVersionUID = 1;

  private FilterFormatException(String message) {
    super(message);
  }

  static FilterFormatException damaged(String why) {
    return new FilterFormatException("the filter is damaged: " + why);
  }

  static FilterFormatException unknown(String what, String name) {
    return new FilterFormatException(
        "the filter's " + what + " " + Text.quoted(name) + " is unknown; upgrade this client");
  }
}
