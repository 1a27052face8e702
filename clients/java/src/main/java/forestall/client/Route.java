package forestall.client;

import java.net.URI;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * The URLs at which an API serves rows by their ids.
 *
 * @param path matches a raw path, with a group for each placeholder
 * @param idPattern what a whole id matches, or null
 */
record Route(URI origin, Pattern path, Pattern idPattern) {
  private static final Pattern TEMPLATE = Pattern.compile("([^{}?#/]+://[^{}?#/]+)(/[^?#]*)");
  private static final Pattern PLACEHOLDER = Pattern.compile("\\{[\\w-]+}");
  private static final String ID = "{id}";

  /** What is not ASCII is normalised and escaped on its way out. */
  private static final String PLAIN_SEGMENT = "[!-~&&[^/%;]]+";

  static Route of(String template, Pattern idPattern) {
    Matcher parts = TEMPLATE.matcher(template);
    require(parts.matches());
    require(template.contains(ID) && template.indexOf(ID) == template.lastIndexOf(ID));
    URI origin = URI.create(parts.group(1));
    require(Publisher.isHttp(origin));
    List<String> patterns = new ArrayList<>();
    for (String segment : parts.group(2).split("/", -1)) {
      patterns.add(patternOf(segment));
    }
    return new Route(origin, Pattern.compile(String.join("/", patterns)), idPattern);
  }

  boolean isAtOrigin(URI url) {
    return origin.getHost().equalsIgnoreCase(url.getHost())
        && origin.getScheme().equalsIgnoreCase(url.getScheme())
        && portOf(origin) == portOf(url);
  }

  /** The id in a URL's path, or null if it has none, or the API might read it in another way. */
  String idIn(URI url) {
    Matcher found = path.matcher(url.getRawPath());
    if (!found.matches()) {
      return null;
    }
    for (int group = 1; group <= found.groupCount(); group++) {
      if (found.group(group).equals(".") || found.group(group).equals("..")) {
        return null;
      }
    }
    String id = found.group("id");
    return idPattern == null || idPattern.matcher(id).matches() ? id : null;
  }

  private static String patternOf(String segment) {
    int at = segment.indexOf(ID);
    if (at >= 0) {
      String prefix = literal(segment.substring(0, at));
      String suffix = literal(segment.substring(at + ID.length()));
      return prefix + "(?<id>" + PLAIN_SEGMENT + ")" + suffix;
    }
    return PLACEHOLDER.matcher(segment).matches() ? "(" + PLAIN_SEGMENT + ")" : literal(segment);
  }

  /** A URI may hold what is not ASCII either as it is or escaped. */
  private static String literal(String text) {
    require(!text.contains("{") && !text.contains("}"));
    String escaped = URI.create("/" + text).toASCIIString().substring(1);
    if (escaped.equals(text)) {
      return Pattern.quote(text);
    }
    return "(?:" + Pattern.quote(text) + "|" + Pattern.quote(escaped) + ")";
  }

  private static void require(boolean isSound) {
    if (!isSound) {
      throw new IllegalArgumentException(
          "a template is a URL with one {id} in its path, any other {name} as a whole segment, and"
              + " no query; write one such as https://api.example/users/{user}/orders/{id}");
    }
  }

  private static int portOf(URI url) {
    int defaultPort = url.getScheme().equalsIgnoreCase("https") ? 443 : 80;
    return url.getPort() < 0 ? defaultPort : url.getPort();
  }
}
