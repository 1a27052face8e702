import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.common.hash.BloomFilter;
import com.google.common.hash.Funnel;
import com.google.common.hash.Funnels;
import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.function.Function;

/**
 * Real Guava, driven by the Rust tests through files in the working folder.
 *
 * <p>Each line of standard input is a case: funnel, strategy, expected keys and rate. For each, it
 * puts {@code members.txt} in a filter and writes {@code theirs.bin}. It then reads {@code
 * ours.bin}, and prints a 1 or a 0 for each line of {@code probes.txt}.
 */
final class Peer {
  private static final Path THEIRS = Path.of("theirs.bin");

  private Peer() {}

  public static void main(String[] arguments) throws IOException {
    BufferedReader cases = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = cases.readLine(); line != null; line = cases.readLine()) {
      String[] words = line.split(" ");
      switch (words[0]) {
        case "utf8" -> run(Funnels.stringFunnel(UTF_8), key -> key, words);
        case "chars" -> run(Funnels.unencodedCharsFunnel(), key -> key, words);
        case "long" -> run(Funnels.longFunnel(), Long::valueOf, words);
        case "int" -> run(Funnels.integerFunnel(), Integer::valueOf, words);
        case "bytes" -> run(Funnels.byteArrayFunnel(), key -> key.getBytes(UTF_8), words);
        default -> throw new IllegalArgumentException("unknown funnel in: " + line);
      }
    }
  }

  private static <T> void run(Funnel<T> funnel, Function<String, T> parse, String[] words)
      throws IOException {
    BloomFilter<T> theirs =
        BloomFilter.create(funnel, Long.parseLong(words[2]), Double.parseDouble(words[3]));
    if (words[1].equals("MURMUR128_MITZ_32")) {
      theirs = withOldStrategy(theirs, funnel);
    }
    for (String key : Files.readAllLines(Path.of("members.txt"))) {
      theirs.put(parse.apply(key));
    }
    write(theirs);

    BloomFilter<T> ours = read(Path.of("ours.bin"), funnel);
    StringBuilder answers = new StringBuilder();
    for (String key : Files.readAllLines(Path.of("probes.txt"))) {
      answers.append(ours.mightContain(parse.apply(key)) ? '1' : '0');
    }
    System.out.println(answers);
  }

  /** Guava no longer creates such filters, but it reads an empty one and then adds to it. */
  private static <T> BloomFilter<T> withOldStrategy(BloomFilter<T> empty, Funnel<T> funnel)
      throws IOException {
    write(empty);
    try (OutputStream firstByte = Files.newOutputStream(THEIRS, StandardOpenOption.WRITE)) {
      firstByte.write(0);
    }
    return read(THEIRS, funnel);
  }

  private static void write(BloomFilter<?> filter) throws IOException {
    try (OutputStream out = new BufferedOutputStream(Files.newOutputStream(THEIRS))) {
      filter.writeTo(out);
    }
  }

  private static <T> BloomFilter<T> read(Path file, Funnel<T> funnel) throws IOException {
    try (InputStream in = new BufferedInputStream(Files.newInputStream(file))) {
      return BloomFilter.readFrom(in, funnel);
    }
  }
}
