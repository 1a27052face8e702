package forestall.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.StreamReadFeature;
import com.fasterxml.jackson.core.io.JsonStringEncoder;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;

/** A JSON object, whose fields are checked as they are asked for. */
final class Json {
  /** The largest integer that JavaScript reads exactly. */
  static final long NUMBER_MAX = (1L << 53) - 1;

  private static final JsonFactory FACTORY =
      JsonFactory.builder().enable(StreamReadFeature.STRICT_DUPLICATE_DETECTION).build();

  private final Map<String, Object> fields = new HashMap<>();

  private record Numeral(String text) {}

  /** The text is not JSON, or a field is missing or of the wrong kind. */
  static final class MalformedException extends Exception {
    private static final long serialVersionUID = 1;

    MalformedException(String message) {
      super(message);
    }
  }

  private Json(JsonParser parser) throws IOException {
    for (String name = parser.nextFieldName(); name != null; name = parser.nextFieldName()) {
      Object value =
          switch (parser.nextToken()) {
            case VALUE_NULL -> null;
            case VALUE_STRING -> parser.getText();
            case VALUE_NUMBER_INT, VALUE_NUMBER_FLOAT -> new Numeral(parser.getText());
            case START_OBJECT -> new Json(parser);
            // No field that we read is an array or a boolean.
            default -> parser.skipChildren().currentToken();
          };
      fields.put(name, value);
    }
  }

  static Json parse(byte[] bytes, int length) throws MalformedException {
    // Given bytes, Jackson would take UTF-16 too.
    try (JsonParser parser =
        FACTORY.createParser(
            UTF_8.newDecoder().decode(ByteBuffer.wrap(bytes, 0, length)).toString())) {
      Json object = parser.nextToken() == JsonToken.START_OBJECT ? new Json(parser) : null;
      if (object == null || parser.nextToken() != null) {
        throw new MalformedException("the text is not one JSON object");
      }
      return object;
    } catch (IOException e) {
      throw new MalformedException("the text is not JSON");
    }
  }

  /** Reads a message of the id protocol, which must be of our version. */
  static Json parseMessage(byte[] bytes, int length) throws MalformedException {
    Json message = parse(bytes, length);
    require(message.number("v") == 1, "v", "1, the only version that this client knows");
    return message;
  }

  static String arrayOf(List<String> texts) {
    return texts.stream()
        .map(text -> '"' + new String(JsonStringEncoder.getInstance().quoteAsString(text)) + '"')
        .collect(Collectors.joining(",", "[", "]"));
  }

  static void require(boolean isSound, String name, String kind) throws MalformedException {
    if (!isSound) {
      throw new MalformedException('"' + name + "\" must be " + kind);
    }
  }

  boolean has(String name) {
    return fields.get(name) != null;
  }

  Json object(String name) throws MalformedException {
    return get(name, Json.class, "an object");
  }

  String text(String name) throws MalformedException {
    return get(name, String.class, "a string");
  }

  String word(String name) throws MalformedException {
    require(Text.isWord(text(name)), name, Text.WORD_RULE);
    return text(name);
  }

  long hash(String name) throws MalformedException {
    String digits = text(name);
    require(digits.length() == 16 && Text.isLowerHex(digits), name, "16 hexadecimal digits");
    return HexFormat.fromHexDigitsToLong(digits);
  }

  double decimal(String name) throws MalformedException {
    double number = Double.parseDouble(get(name, Numeral.class, "a number").text());
    require(Double.isFinite(number), name, "a finite number");
    return number;
  }

  long unsigned(String name) throws MalformedException {
    try {
      return Long.parseUnsignedLong(get(name, Numeral.class, "an integer").text());
    } catch (NumberFormatException e) {
      throw new MalformedException('"' + name + "\" must be an unsigned integer of 64 bits");
    }
  }

  long integer(String name, long least, long most) throws MalformedException {
    long number = unsigned(name);
    require(number >= least && number <= most, name, "from " + least + " to " + most);
    return number;
  }

  long number(String name) throws MalformedException {
    return integer(name, 0, NUMBER_MAX);
  }

  private <T> T get(String name, Class<T> type, String kind) throws MalformedException {
    require(type.isInstance(fields.get(name)), name, kind);
    return type.cast(fields.get(name));
  }
}
