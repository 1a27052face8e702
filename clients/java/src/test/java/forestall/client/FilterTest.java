package forestall.client;

import static forestall.client.Support.assertFails;
import static forestall.client.Support.numbers;
import static java.nio.charset.StandardCharsets.UTF_16;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.ByteArrayInputStream;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.UUID;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;

class FilterTest {
  @Test
  void largeFilterSurvivesItsFileAndKeepsItsRate() throws Exception {
    Filter.Builder builder = Filter.builder().keyType(KeyType.INT).addAll(numbers(0, 50_000));
    byte[] file = builder.addAll(numbers(0, 999)).build().toBytes();
    Filter filter = Filter.readFrom(new ByteArrayInputStream(file));
    assertArrayEquals(file, filter.toBytes());
    assertTrue(new String(file, UTF_8).contains("\"n\":50000,\"p\":0.001,"));
    assertTrue(LongStream.range(0, 50_000).allMatch(filter::mayContain));
    long wrong = LongStream.range(50_000, 150_000).filter(filter::mayContain).count();
    assertTrue(wrong > 50 && wrong < 200, wrong + " of 100,000 absent keys passed");
  }

  @Test
  void bitsPast32BitsAreReached() {
    var header = new Header(0, 0.5, (1L << 32) + 99, 1, 0, KeyType.TEXT);
    long[] words = new long[header.wordCount()];
    new Filter(header, words).insert((1L << 32) + 65, 0);
    assertEquals(1L << 62, words[(1 << 26) + 1]);
  }

  @Test
  void everyFormOfOneKeyAgrees() {
    var id = new UUID(0xabcdefL, -2);
    byte[] capitals = id.toString().toUpperCase(Locale.ROOT).getBytes(UTF_8);
    Filter filter = Filter.builder().keyType(KeyType.UUID).add(capitals).add(id).build();
    assertArrayEquals(
        Filter.builder().keyType(KeyType.UUID).add(id).build().toBytes(), filter.toBytes());
    assertTrue(filter.mayContain(id) && filter.mayContain(capitals) && filter.mayContain(7));
    assertEquals('A', capitals[11], "the caller's array is left alone");
    assertFalse(filter.mayContain(new UUID(1, 2)));
    assertTrue(Filter.builder().add(capitals).build().mayContain(id), "text has many spellings");
    assertFails(IllegalArgumentException.class, "key type", () -> Filter.builder().add(id));
    assertTrue(Filter.builder().add(Long.MIN_VALUE).build().mayContain("-9223372036854775808"));
  }

  @Test
  void loneSurrogateIsNeverAbsentAndNeverAdded() {
    String half = "🦀".substring(0, 1);
    assertTrue(Filter.builder().build().mayContain("a" + half));
    assertFalse(Filter.builder().build().mayContain("a🦀"));
    assertFails(IllegalArgumentException.class, "surrogate", () -> Filter.builder().add(half));
  }

  @Test
  void ratesAreSpelledAsRustSpellsThemInEveryLocale() {
    Locale before = Locale.getDefault();
    Locale.setDefault(Locale.forLanguageTag("ar-EG"));
    try {
      for (String rate : List.of("0.002", "0.00001", "9.9e-6", "5.684341886080802e-14", "1e-30")) {
        byte[] file = Filter.builder().rate(Double.parseDouble(rate)).build().toBytes();
        assertTrue(new String(file, UTF_8).contains("\"p\":" + rate + ",\"m\":32771,"), rate);
      }
    } finally {
      Locale.setDefault(before);
    }
  }

  @Test
  void badSettingsAndKeysAreRefused() {
    Filter.Builder builder = Filter.builder().keyType(KeyType.INT);
    for (double rate : new double[] {0, 1, Double.NaN}) {
      assertFails(IllegalArgumentException.class, "not " + rate, () -> builder.rate(rate));
    }
    assertFails(IllegalArgumentException.class, "2^53", () -> builder.seed(1L << 53));
    assertFails(IllegalArgumentException.class, "\"042\"", () -> builder.add("042"));
    assertFails(IllegalStateException.class, "before adding", () -> builder.add(1).seed(1));
  }

  @Test
  void refusalNamesItsCause() {
    String file = new String(Filter.builder().build().toBytes(), UTF_8);
    assertFails(
        FilterFormatException.class, "UTF-16", () -> Filter.fromBytes(file.getBytes(UTF_16)));
    Map.of(
            "64 KiB",
            "{" + " ".repeat(1 << 16) + file.substring(1),
            "upgrade",
            "{\"version\":\"forestall-2\"}\n",
            "not JSON",
            "{\"a\":".repeat(9_000) + "\n",
            "too short",
            file.replace("32771", "68719476736"))
        .forEach(
            (words, text) ->
                assertFails(
                    FilterFormatException.class,
                    words,
                    () -> Filter.fromBytes(text.getBytes(UTF_8))));
  }

  @Test
  void noCutOrChangedBitMakesMembersAbsent() {
    byte[] file = Filter.builder().addAll(numbers(0, 9)).build().toBytes();
    int refused = 0;
    for (int i = 0; i < 150 * 9; i++) {
      byte[] damaged = Arrays.copyOf(file, i % 9 == 8 ? i / 9 : file.length);
      if (i % 9 < 8) {
        damaged[i / 9] ^= (byte) (1 << (i % 9));
      }
      try {
        assertTrue(numbers(0, 9).stream().allMatch(Filter.fromBytes(damaged)::mayContain));
      } catch (FilterFormatException e) {
        refused++;
      }
    }
    assertEquals(150 * 9, refused);
  }
}
