package forestall.client;

import java.io.IOException;

/** A publisher answered with another status than 200. */
public final class RefusedException extends IOException {
  private static final long serialVersionUID = 1;

  private final int statusCode;

  RefusedException(String url, int statusCode, String reason) {
    super(url + ": the publisher answered " + statusCode + ": " + Text.printable(reason.strip()));
    this.statusCode = statusCode;
  }

  /** Returns the HTTP status. One of 500 or more may pass by itself. */
  public int statusCode() {
    return statusCode;
  }
}
