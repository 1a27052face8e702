package forestall.testing;

import static java.nio.charset.StandardCharsets.UTF_8;

import forestall.client.Filter;
import forestall.client.IdReader;
import forestall.client.IdWriter;
import forestall.client.KeyType;
import forestall.client.Ticket;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.stream.Collectors;

/** The public API on the command line, as clients/conformance/README.md defines it. */
public final class Driver {
  private Driver() {}

  /** Runs one command. */
  public static void main(String[] args) throws InterruptedException {
    try {
      switch (args.length == 0 ? "" : args[0] + " " + (args.length - 1)) {
        case "commands 0" -> System.out.println("build\nquery\nfollow");
        case "build 5" -> build(args);
        case "query 2" -> query(Path.of(args[1]), Path.of(args[2]));
        case "follow 1" -> follow(URI.create(args[1]), null);
        case "follow 2" -> follow(URI.create(args[1]), args[2]);
        default ->
            throw new IllegalArgumentException("see clients/conformance/README.md for usage");
      }
    } catch (IOException | IllegalArgumentException e) {
      System.err.println(e);
      System.exit(1);
    }
  }

  private static List<String> readKeys(Path file) throws IOException {
    List<String> keys = List.of(Files.readString(file).split("\n", -1));
    return keys.get(keys.size() - 1).isEmpty() ? keys.subList(0, keys.size() - 1) : keys;
  }

  private static void build(String[] args) throws IOException {
    Filter filter =
        Filter.builder()
            .keyType(KeyType.valueOf(args[3].toUpperCase(Locale.ROOT)))
            .rate(Double.parseDouble(args[4]))
            .seed(Long.parseLong(args[5]))
            .addAll(readKeys(Path.of(args[1])))
            .build();
    try (OutputStream out = Files.newOutputStream(Path.of(args[2]))) {
      filter.writeTo(out);
    }
  }

  private static void query(Path file, Path keys) throws IOException {
    Filter filter = Filter.readFrom(file);
    var answers = new StringBuilder();
    readKeys(keys).forEach(key -> answers.append(filter.mayContain(key) ? '1' : '0'));
    System.out.println(answers);
  }

  private static void follow(URI set, String name) throws IOException, InterruptedException {
    IdWriter writer = IdWriter.builder(set).token(System.getenv("FORESTALL_TOKEN")).build();
    IdReader.Builder settings = IdReader.builder(set).token(System.getenv("FORESTALL_READ_TOKEN"));
    try (IdReader reader = (name == null ? settings : settings.register(name)).start()) {
      var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
      for (String line = in.readLine(); line != null; line = in.readLine()) {
        List<String> words = List.of(line.split(" ", -1));
        List<String> rest = words.subList(1, words.size());
        System.out.println(
            switch (words.get(0)) {
              case "check" -> check(reader, rest);
              case "status" -> asJson(reader.status());
              default -> write(writer, words.get(0), rest);
            });
      }
    }
  }

  private static String check(IdReader reader, List<String> ids) {
    return ids.stream()
        .map(id -> reader.check(id).name().substring(0, 1))
        .collect(Collectors.joining());
  }

  private static String asJson(IdReader.Status status) {
    return "{\"claim_ms\":%s,\"absent\":%s,\"downloads\":%s,\"failures\":%s}"
        .formatted(
            status.claim().toMillis(), status.absent(), status.downloads(), status.failures());
  }

  private static String write(IdWriter writer, String command, List<String> args)
      throws InterruptedException {
    try {
      switch (command) {
        case "announce" -> writer.announce(new Ticket(args.get(0)), args.subList(1, args.size()));
        case "committed" -> writer.announceCommitted(args);
        case "done" -> writer.done(new Ticket(args.get(0)));
        default -> throw new IllegalArgumentException("unknown command");
      }
      return "ok";
    } catch (IOException | IllegalArgumentException e) {
      return "error " + e.getMessage();
    }
  }
}
