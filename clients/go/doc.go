// Package forestall builds and reads Forestall's portable Bloom filters, and follows a published
// set of ids, so that a request for a row that does not exist need not be sent.
//
// A [Filter] is a fixed set of keys. An [IDReader] is a filter that a publisher keeps true while
// its database changes, an [IDWriter] tells that publisher of new ids, and a [Transport] answers
// requests for absent ones.
//
// A filter may only save work. Whenever there is doubt, the answer is "maybe".
package forestall
