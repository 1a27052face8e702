package forestall.testing;

import static java.nio.charset.StandardCharsets.UTF_8;

import forestall.client.IdReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.regex.Pattern;

/** The real publisher, with one set on a free loopback port, for tests and benchmarks. */
public final class RealPublisher implements AutoCloseable {
  public static final String READ_TOKEN = "a-token-for-readers-in-a-test-000";
  public static final String WRITE_TOKEN = "a-token-for-writers-in-a-test-000";

  private static final Pattern SET_URL = Pattern.compile("(http://\\S+/sets/products)\\s");

  private final Path folder;
  private final Process process;
  private final URI url;

  /** Runs the program that the variable FORESTALL names, with flags that spaces part. */
  public RealPublisher(List<String> ids, String flags) throws IOException, InterruptedException {
    String program = System.getenv("FORESTALL");
    if (program == null) {
      throw new IOException("set FORESTALL to the forestall program's path, or use make");
    }
    folder = Files.createTempDirectory("forestall-");
    Files.write(folder.resolve("ids.txt"), ids);
    var command = new ArrayList<>(List.of(program));
    String fixed = "ids publish products --source ids.txt --state-dir state --listen 127.0.0.1:0 ";
    command.addAll(List.of((fixed + flags).split(" ", -1)));
    var builder = new ProcessBuilder(command).directory(folder.toFile());
    builder.environment().put("FORESTALL_TOKEN", WRITE_TOKEN);
    builder.environment().put("FORESTALL_READ_TOKEN", READ_TOKEN);
    process = builder.redirectError(folder.resolve("log").toFile()).start();
    Runtime.getRuntime().addShutdownHook(new Thread(process::destroyForcibly));
    url = awaitUrl();
  }

  /** Returns the set's URL. */
  public URI url() {
    return url;
  }

  /** Describes a reader with the right token. */
  public IdReader.Builder reader() {
    return IdReader.builder(url).token(READ_TOKEN);
  }

  /** Starts a reader, and waits for its claim. */
  public IdReader claimingReader() throws IOException, InterruptedException {
    IdReader reader = reader().start();
    if (!reader.waitForClaim(Duration.ofMinutes(5))) {
      reader.close();
      throw new IOException("no claim: " + reader.status());
    }
    return reader;
  }

  /** Adds an id to the source, and announces nothing. */
  public void insert(String id) throws IOException {
    Files.write(folder.resolve("ids.txt"), List.of(id), StandardOpenOption.APPEND);
  }

  /** Kills the publisher, as a crash would. */
  public void kill() {
    process.destroyForcibly().onExit().join();
  }

  @Override
  public void close() {
    kill();
    try (var paths = Files.walk(folder)) {
      for (Path path : paths.sorted(Comparator.reverseOrder()).toList()) {
        Files.delete(path);
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private URI awaitUrl() throws IOException, InterruptedException {
    while (true) {
      boolean wasAlive = process.isAlive();
      String log = new String(Files.readAllBytes(folder.resolve("log")), UTF_8);
      var found = SET_URL.matcher(log);
      if (found.find()) {
        return URI.create(found.group(1));
      } else if (!wasAlive) {
        close();
        throw new IOException("the publisher did not start: " + log);
      }
      Thread.sleep(5);
    }
  }
}
