package forestall.client;

/**
 * Names one write, from its announce until its outcome is certain. Never use one for two.
 *
 * @param name 1 to 64 ASCII letters, digits, '.', '_' and '-', with no '.' first
 */
public record Ticket(String name) {
  /** Takes a name that was kept from earlier, or that another program chose. */
  public Ticket {
    if (!Text.isWord(name)) {
      throw new IllegalArgumentException(
          "a ticket is " + Text.WORD_RULE + "; " + Text.quoted(name) + " is not");
    }
  }

  /** Returns a ticket with 128 random bits. */
  public static Ticket random() {
    return new Ticket(Text.randomWord(16));
  }
}
