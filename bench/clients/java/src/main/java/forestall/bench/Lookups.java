package forestall.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.common.hash.BloomFilter;
import com.google.common.hash.Funnels;
import forestall.client.Filter;
import forestall.client.IdReader;
import forestall.client.KeyType;
import forestall.testing.RealPublisher;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.TreeSet;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import java.util.function.IntPredicate;
import java.util.stream.IntStream;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.BenchmarkMode;
import org.openjdk.jmh.annotations.Fork;
import org.openjdk.jmh.annotations.Measurement;
import org.openjdk.jmh.annotations.Mode;
import org.openjdk.jmh.annotations.OutputTimeUnit;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;
import org.openjdk.jmh.annotations.Warmup;
import org.openjdk.jmh.results.RunResult;
import org.openjdk.jmh.runner.Runner;
import org.openjdk.jmh.runner.options.CommandLineOptions;
import org.openjdk.jmh.runner.options.OptionsBuilder;

/** Times lookups beside Guava's, on the same keys at the same rate. */
@State(Scope.Thread)
@BenchmarkMode(Mode.AverageTime)
@OutputTimeUnit(TimeUnit.NANOSECONDS)
@Fork(value = 1, jvmArgsAppend = "-Xms1g")
@Warmup(iterations = 3, time = 200, timeUnit = TimeUnit.MILLISECONDS)
@Measurement(iterations = 5, time = 200, timeUnit = TimeUnit.MILLISECONDS)
public class Lookups {
  private static final int COUNT = 1_000_000;
  private static final double RATE = 0.001;

  /** An int is a decimal string, as from a URL. A long is a number, for Guava's own funnel. */
  @Param({"int", "long", "uuid", "text"})
  public String keys;

  @Param({"present", "absent"})
  public String lookups;

  /** JMH varies the parameter whose name sorts last first, so the contenders take turns. */
  @Param({"Guava", "Filter", "IdReader"})
  public String side;

  private IntPredicate mayContain;
  private RealPublisher publisher;
  private IdReader reader;
  private int first;
  private int next;

  /** Takes JMH's options. It fails if a filter's lookup takes longer than Guava's. */
  public static void main(String[] args) throws Exception {
    var options = new OptionsBuilder().parent(new CommandLineOptions(args)).shouldFailOnError(true);
    Map<String, Double> times = new HashMap<>();
    var rows = new TreeSet<String>();
    for (RunResult result : new Runner(options.build()).run()) {
      var params = result.getParams();
      String row = params.getParam("keys") + " | " + params.getParam("lookups");
      rows.add(row);
      double median = result.getPrimaryResult().getStatistics().getPercentile(50);
      times.put(row + params.getParam("side"), median);
    }
    System.out.println("\n" + COUNT + " keys at a rate of " + RATE + "; median nanoseconds\n");
    System.out.println("| Keys | | Guava | Filter | Ratio | IdReader | Ratio |");
    System.out.println("|---|---|--:|--:|--:|--:|--:|");
    boolean isMissed = false;
    for (String row : rows) {
      double guava = times.getOrDefault(row + "Guava", Double.NaN);
      double filter = times.getOrDefault(row + "Filter", Double.NaN);
      double reader = times.getOrDefault(row + "IdReader", Double.NaN);
      System.out.printf(
          Locale.ROOT,
          "| %s | %.1f | %.1f | %.2f | %.1f | %.2f |%n",
          row,
          guava,
          filter,
          filter / guava,
          reader,
          reader / guava);
      isMissed |= filter > guava;
    }
    if (isMissed) {
      throw new IllegalStateException("a filter's lookup takes longer than Guava's");
    }
  }

  /** Fills the contender, and checks its answers. */
  @Setup
  public void fill() throws Exception {
    first = lookups.equals("present") ? 0 : COUNT;
    mayContain = contender(makeKeys());
    long passed = IntStream.range(first, first + COUNT).filter(mayContain).count();
    if (first == 0 ? passed < COUNT : passed > 2 * RATE * COUNT) {
      throw new IllegalStateException(side + " passed " + passed + " " + lookups + " keys");
    }
    System.gc();
  }

  /** Stops the publisher, if there is one. */
  @TearDown
  public void stop() {
    if (publisher != null) {
      reader.close();
      publisher.close();
    }
  }

  /** Looks up the next key. */
  @Benchmark
  public boolean lookUp() {
    next = next + 1 == COUNT ? 0 : next + 1;
    return mayContain.test(first + next);
  }

  private IntPredicate contender(String[] all) throws Exception {
    List<String> members = Arrays.asList(all).subList(0, COUNT);
    boolean isLong = keys.equals("long");
    String keyType = isLong ? "int" : keys;
    if (side.equals("IdReader")) {
      publisher = new RealPublisher(members, "--every 1h --rate " + RATE + " --key " + keyType);
      reader = publisher.claimingReader();
      return isLong ? i -> reader.mayContain(number(i)) : i -> reader.mayContain(all[i]);
    } else if (side.equals("Filter")) {
      KeyType type = KeyType.valueOf(keyType.toUpperCase(Locale.ROOT));
      Filter filter = Filter.builder().keyType(type).rate(RATE).addAll(members).build();
      return isLong ? i -> filter.mayContain(number(i)) : i -> filter.mayContain(all[i]);
    } else if (isLong) {
      BloomFilter<Long> guava = BloomFilter.create(Funnels.longFunnel(), COUNT, RATE);
      IntStream.range(0, COUNT).forEach(i -> guava.put(number(i)));
      return i -> guava.mightContain(number(i));
    }
    BloomFilter<String> guava = BloomFilter.create(Funnels.stringFunnel(UTF_8), COUNT, RATE);
    members.forEach(guava::put);
    return i -> guava.mightContain(all[i]);
  }

  /** The members, then any absent keys: integers, UUIDs, or paths of 30 to 70 bytes. */
  private String[] makeKeys() {
    var random = new SplittableRandom(1);
    String[] all = new String[first + COUNT];
    for (int i = 0; i < all.length; i++) {
      if (keys.equals("uuid")) {
        all[i] = new UUID(random.nextLong(), random.nextLong()).toString();
      } else if (keys.equals("text")) {
        all[i] = "/catalogue/" + "x".repeat(random.nextInt(3, 44)) + "/" + number(i) + ".html";
      } else {
        all[i] = Long.toString(number(i));
      }
    }
    return all;
  }

  /** Distinct, and of up to 10 digits. */
  private static long number(int index) {
    return (index * 2654435761L) & 0xffffffffL;
  }
}
