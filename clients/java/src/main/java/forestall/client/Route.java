package forestall.client;

import java.net.URI;
import java.util.regex.Pattern;

/**
 * The URLs at which an API serves rows by their ids.
 *
 * @param start the URL up to the id
 * @param idPattern what a whole id matches, or null
 */
record Route(URI start, String suffix, Pattern idPattern) {
  private static final Pattern TEMPLATE =
      Pattern.compile("([^{}?#]+://[^{}?#/]+/[^{}?#]*)\\{id}([^{}?#]*)");

  static Route of(String template, Pattern idPattern) {
    var parts = TEMPLATE.matcher(template);
    URI start = parts.matches() ? URI.create(parts.group(1)) : null;
    if (start == null || !Publisher.isHttp(start)) {
      throw new IllegalArgumentException(
          "a template is a URL with one {id} in its path, and no query;"
              + " write one such as https://api.example/products/{id}");
    }
    return new Route(start, parts.group(2), idPattern);
  }

  boolean isAtOrigin(URI url) {
    return start.getHost().equalsIgnoreCase(url.getHost())
        && start.getScheme().equalsIgnoreCase(url.getScheme())
        && portOf(start) == portOf(url);
  }

  /** The id in a URL's path, or null if it has none, or the API might read it in another way. */
  String idIn(URI url) {
    String path = url.getRawPath();
    String prefix = start.getRawPath();
    int end = path.length() - suffix.length();
    if (end <= prefix.length() || !path.startsWith(prefix) || !path.endsWith(suffix)) {
      return null;
    }
    String id = path.substring(prefix.length(), end);
    for (int i = 0; i < id.length(); i++) {
      char c = id.charAt(i);
      // What is not ASCII is normalised and escaped on its way out.
      if (c == '/' || c == '%' || c == ';' || c > '~') {
        return null;
      }
    }
    boolean isDots = id.equals(".") || id.equals("..");
    return isDots || (idPattern != null && !idPattern.matcher(id).matches()) ? null : id;
  }

  private static int portOf(URI url) {
    int defaultPort = url.getScheme().equalsIgnoreCase("https") ? 443 : 80;
    return url.getPort() < 0 ? defaultPort : url.getPort();
  }
}
