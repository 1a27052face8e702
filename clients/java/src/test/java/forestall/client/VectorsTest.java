package forestall.client;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.dynatrace.hash4j.hashing.Hashing;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.ByteArrayInputStream;
import java.io.File;
import java.io.IOException;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.Callable;
import org.junit.jupiter.api.Test;

/** Every list in spec/vectors/portable.json and ids.json. */
class VectorsTest {
  private static final ObjectMapper JSON = new ObjectMapper();

  @Test
  void sizes() throws Exception {
    for (JsonNode c : cases("portable", "sizes")) {
      Header header = Header.plan(c.get("n").asLong(), c.get("p").asDouble(), 0, KeyType.TEXT);
      assertEquals(c.get("m").asLong(), header.bits(), c::toString);
      assertEquals(c.get("k").asInt(), header.probes(), c::toString);
    }
  }

  @Test
  void hashes() throws Exception {
    for (JsonNode c : cases("portable", "hashes")) {
      assertEquals(text(c, "h1") + text(c, "h2"), Text.hex(hash(c, 0)) + Text.hex(hash(c, 1)));
      var header = new Header(0, 0, c.get("m").asLong(), c.get("k").asInt(), 0, KeyType.TEXT);
      for (int i = 0; i < header.probes(); i++) {
        assertEquals(c.get("bits").get(i).asLong(), header.probe(hash(c, 0), hash(c, 1), i));
      }
    }
  }

  @Test
  void additions() throws Exception {
    for (JsonNode c : cases("ids", "additions")) {
      Filter filter = Filter.builder().seed(c.get("s").asLong()).build();
      new Reply("n", "e", 0, text(c, "added"), 0, 0, 0, null, null).insertInto(filter, 0);
      assertTrue(filter.mayContain(text(c, "key")), c::toString);
    }
  }

  @Test
  void spellings() throws Exception {
    for (var names :
        List.of(List.of("portable", "key", "canonical"), List.of("ids", "id", "looked_up"))) {
      for (JsonNode c : cases(names.get(0), "spellings")) {
        byte[] key = keyType(text(c, "type")).canonical(text(c, names.get(1)));
        assertEquals(
            text(c, names.get(2)), key == null ? null : new String(key, UTF_8), c::toString);
      }
    }
  }

  @Test
  void builtFiles() throws Exception {
    for (JsonNode c : cases("portable", "built")) {
      Filter.Builder builder = Filter.builder().keyType(keyType(text(c, "key")));
      builder.rate(c.get("p").asDouble()).seed(c.get("s").asLong());
      c.get("members").forEach(key -> builder.add(key.textValue()));
      assertEquals(text(c, "file"), new String(builder.build().toBytes(), UTF_8), text(c, "name"));
    }
  }

  @Test
  void readableFiles() throws Exception {
    for (String list : List.of("readable", "built")) {
      for (JsonNode c : cases("portable", list)) {
        Filter filter = Filter.fromBytes(bytes(c, "file"));
        c.get("members").forEach(key -> assertTrue(filter.mayContain(key.asText()), key::toString));
        c.get("absent").forEach(key -> assertFalse(filter.mayContain(key.asText()), key::toString));
      }
    }
  }

  @Test
  void refusedFiles() throws Exception {
    for (JsonNode c : cases("portable", "refused")) {
      byte[] file = bytes(c, "file");
      assertThrows(FilterFormatException.class, () -> Filter.fromBytes(file), text(c, "name"));
    }
  }

  @Test
  void replies() throws Exception {
    for (JsonNode c : cases("ids", "readable")) {
      assertNotNull(Reply.parse(bytes(c, "body")));
    }
    for (JsonNode c : cases("ids", "refused")) {
      assertThrows(Json.MalformedException.class, () -> Reply.parse(bytes(c, "body")), c::toString);
    }
  }

  @Test
  void stories() throws Exception {
    for (JsonNode story : cases("ids", "stories")) {
      var follower = new Follower();
      Follower.Poll poll = null;
      for (JsonNode step : story.get("steps")) {
        poll = take(step, follower, poll, text(story, "about") + ": " + step);
      }
    }
  }

  /** Returns the poll that is under way. */
  private static Follower.Poll take(
      JsonNode step, Follower follower, Follower.Poll sent, String place) throws Exception {
    Moment now = new Moment(0, 0).plus(step.get("at_ms").asLong() * 1_000_000);
    if (step.has("poll")) {
      Follower.Poll poll = follower.poll("n", now);
      assertEquals(JSON.treeToValue(step.get("poll"), Reply.Position.class), poll.held(), place);
      return poll;
    } else if (step.has("reply")) {
      orNull(() -> follower.receive(sent, bytes(step, "reply")));
    } else if (step.has("download")) {
      long hash = follower.wanted().hash();
      assertEquals(text(step, "download"), Text.hex(hash), place);
      var file = new ByteArrayInputStream(bytes(step, "file"));
      follower.downloaded(orNull(() -> Follower.readSnapshot(hash, file, 0)));
    }
    for (String list : List.of("absent", "maybe")) {
      for (JsonNode id : step.path(list)) {
        Answer answer = follower.claim().check(id.textValue(), () -> now);
        assertEquals(list.equals("absent"), answer == Answer.ABSENT, id + " in " + place);
      }
    }
    return sent;
  }

  /** A failure shows in a story's later steps. */
  private static <T> T orNull(Callable<T> call) throws Exception {
    try {
      return call.call();
    } catch (IOException e) {
      return null;
    }
  }

  private static JsonNode cases(String file, String list) throws IOException {
    JsonNode cases = JSON.readTree(new File("../../spec/vectors/" + file + ".json")).path(list);
    assertFalse(cases.isEmpty(), list);
    return cases;
  }

  private static long hash(JsonNode c, int seedOffset) {
    long seed = c.get("s").bigIntegerValue().longValue() + seedOffset;
    return Hashing.xxh64(seed).hashBytesToLong(bytes(c, "key"));
  }

  private static KeyType keyType(String tag) {
    return KeyType.valueOf(tag.toUpperCase(Locale.ROOT));
  }

  private static String text(JsonNode c, String name) {
    return c.get(name).textValue();
  }

  private static byte[] bytes(JsonNode c, String name) {
    return text(c, name).getBytes(UTF_8);
  }
}
