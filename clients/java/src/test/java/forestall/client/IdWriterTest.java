package forestall.client;

import static forestall.client.Support.PATIENCE;
import static forestall.client.Support.assertFails;
import static forestall.client.Support.eventually;
import static forestall.client.Support.numbers;
import static forestall.client.Support.publish;
import static forestall.testing.MockServer.answer;
import static forestall.testing.RealPublisher.WRITE_TOKEN;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import forestall.testing.MockServer;
import forestall.testing.RealPublisher;
import java.io.IOException;
import java.net.URI;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;

class IdWriterTest {
  @Test
  void onePublishersFailureKeepsNothingFromTheOther() throws Exception {
    try (var sound = publish("--lease 200ms");
        var other = new MockServer(exchange -> answer(exchange, 200, "{}"))) {
      IdWriter writer = writer(other.set(), sound.url());
      Ticket ticket = Ticket.random();
      assertFails(
          IOException.class, "not a publisher", () -> writer.announce(ticket, List.of("7")));
      assertTrue(isOpen(sound, ticket));
      assertFails(IOException.class, other.set().toString(), () -> writer.done(ticket));
      assertFalse(isOpen(sound, ticket));
    }
  }

  @Test
  void syncBringsCommittedRowsToRegisteredReaders() throws Exception {
    try (var publisher = publish("--lease 2s");
        IdReader reader = publisher.reader().register("shop").start()) {
      IdWriter writer = writer(publisher.url());
      writer.sync(); // It waits out the publisher's first lease.
      eventually("a refusal", () -> !reader.mayContain(700));
      publisher.insert("700");
      writer.sync();
      assertTrue(reader.mayContain(700));
    }
  }

  @Test
  void moreIdsThanFitInOneMessageAreSentInParts() throws Exception {
    List<String> ids = numbers(0, 400).stream().map(id -> "\"\\\t🦀".repeat(500) + id).toList();
    try (var publisher = new RealPublisher(List.of("a"), "--key text --rate 1e-9 --lease 500ms")) {
      writer(publisher.url()).announce(Ticket.random(), ids);
      try (IdReader reader = publisher.claimingReader()) {
        eventually(
            "all to pass", () -> ids.stream().allMatch(id -> reader.check(id) == Answer.PASSES));
        eventually("another to be absent", () -> !reader.mayContain("b"));
        assertTrue(reader.mayContain(new UUID(1, 2)), "text has many spellings of a UUID");
      }
    }
  }

  @Test
  void brokenConnectionIsRetriedAndRefusalIsNot() throws Exception {
    var count = new AtomicInteger();
    try (var server =
        new MockServer(
            exchange -> {
              switch (count.incrementAndGet()) {
                case 1 -> throw new IOException("drops the connection");
                case 2 -> answer(exchange, 200, "{\"v\":1,\"accepted\":1}");
                default -> answer(exchange, 422, "no int");
              }
            })) {
      IdWriter writer = writer(server.set());
      writer.announceCommitted(List.of("1"));
      var refusal =
          assertFails(
              RefusedException.class, "no int", () -> writer.announceCommitted(List.of("x")));
      assertEquals(422, refusal.statusCode());
      assertEquals(3, server.requests());
    }
  }

  @Test
  void badIdsAndTicketsAreNotSent() throws Exception {
    try (var server = new MockServer(exchange -> answer(exchange, 500, ""))) {
      IdWriter writer = writer(server.set());
      for (String id : List.of("🦀".substring(1), "é".repeat(2049))) {
        assertFails(
            IllegalArgumentException.class,
            "4096",
            () -> writer.announceCommitted(List.of("1", id)));
      }
      assertFails(IllegalArgumentException.class, "a ticket is", () -> new Ticket("a\"b"));
      assertEquals(0, server.requests());
    }
  }

  private static IdWriter writer(URI... sets) {
    return IdWriter.builder(sets).token(WRITE_TOKEN + "\r\n").timeout(PATIENCE).build();
  }

  private static boolean isOpen(RealPublisher publisher, Ticket ticket) throws Exception {
    byte[] open = new Publisher(publisher.url(), WRITE_TOKEN, null).get("tickets", PATIENCE);
    return new String(open, UTF_8).contains(ticket.name());
  }
}
