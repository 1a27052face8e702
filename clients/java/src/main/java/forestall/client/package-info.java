/**
 * Builds and reads Forestall's portable Bloom filters, and follows a published set of ids, so that
 * a request for a row that does not exist need not be sent.
 *
 * <p>A {@link Filter} is a fixed set of keys. An {@link IdReader} is a filter that a publisher
 * keeps true while its database changes, an {@link IdWriter} tells that publisher of new ids, and a
 * {@link FilteringHttpClient} answers requests for absent ones.
 *
 * <p>A filter may only save work. Whenever there is doubt, the answer is "maybe".
 */
package forestall.client;
