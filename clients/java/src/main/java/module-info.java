/** Portable Bloom filters, and id filters that stay true while a database changes. */
module forestall.client {
  requires com.fasterxml.jackson.core;
  requires com.dynatrace.hash4j;
  requires transitive java.net.http;

  exports forestall.client;
}
