import { printable, PublisherError } from '../errors.js'
import { exactText } from '../filter/key.js'
import { sleep } from './clock.js'
import { Transport, type TransportOptions } from './transport.js'
import { isWord, randomWord } from './wire.js'

const ID_BYTES_MAX = 4096
/** Ids of this many UTF-16 units fit in a message, even if JSON spends six bytes on each. */
const BATCH_LENGTH = 128 << 10
/** One more try covers a kept connection that the publisher has just closed. */
const RETRY_PAUSE_MS = 10

/** A number must be a safe integer. */
export type Id = string | number | bigint

export interface IdWriterOptions extends TransportOptions {
  /** How long to wait for a publisher. It must exceed the publisher's lease. The default is 10,000. */
  timeoutMs?: number | undefined
}

/** Names one write, from its announce until its outcome is certain. Never use one for two. */
export function newTicket (): string {
  return randomWord(16)
}

/**
 * Announces ids to every publisher of one set. Every call is safe to repeat, and rejects with a
 * `PublisherError` if any publisher failed. There is nothing to close.
 */
export class IdWriter {
  readonly #publishers: Transport[]
  readonly #timeoutMs: number

  /**
   * @param urls The set's URL at each of its publishers.
   * @throws TypeError if there is no URL, or one of them or an option cannot be used.
   */
  constructor (urls: string | URL | Iterable<string | URL>, options: IdWriterOptions = {}) {
    const list = typeof urls === 'string' || urls instanceof URL ? [urls] : [...urls]
    if (list.length === 0) throw new TypeError('a writer needs the URL of a set')
    this.#publishers = list.map(url => new Transport(url, options))
    this.#timeoutMs = options.timeoutMs ?? 10_000
    if (typeof this.#timeoutMs !== 'number' || !(this.#timeoutMs > 0)) throw new TypeError('timeoutMs must be a number above 0')
  }

  /**
   * Announces ids whose rows are not committed yet. Once it resolves, no registered reader calls
   * them absent. If it rejects in `strict` mode, do not commit. Call {@link done} in either case.
   */
  async announce (ticket: string, ids: Iterable<Id>): Promise<void> {
    await this.#sendIds(checkTicket(ticket), ids, false)
  }

  /** Announces ids whose rows are committed already, and so need no ticket. */
  async announceCommitted (ids: Iterable<Id>): Promise<void> {
    await this.#sendIds(newTicket(), ids, true)
  }

  /**
   * Closes tickets whose writes have certainly been committed, or certainly never will be. When in
   * doubt, leave a ticket open: that costs one false positive for each of its ids.
   */
  async done (tickets: string | Iterable<string>): Promise<void> {
    for (const batch of batches(Array.from(typeof tickets === 'string' ? [tickets] : tickets, checkTicket))) {
      await this.#postToAll('done', { tickets: batch }, batch.length)
    }
  }

  /**
   * Resolves once no registered reader calls a row absent that was committed before this call. That
   * holds for a set that follows or watches its source. Any other answers at once, and its new ids
   * must be announced.
   */
  async sync (): Promise<void> {
    await this.#postToAll('sync', {}, 1)
  }

  async #sendIds (ticket: string, ids: Iterable<Id>, committed: boolean): Promise<void> {
    // A string or a buffer is iterable too, and would be announced piece by piece.
    if (typeof ids !== 'object' || ids instanceof Uint8Array) throw new TypeError('the ids must be a list, such as [id]')
    for (const batch of batches([...ids].map(checkId))) {
      await this.#postToAll('announce', { ticket, ids: batch, committed }, batch.length)
    }
  }

  /** One publisher's failure does not keep the message from the others. */
  async #postToAll (route: string, message: object, count: number): Promise<void> {
    const posts = this.#publishers.map(publisher => this.#post(publisher, route, message, count))
    await Promise.allSettled(posts)
    await Promise.all(posts)
  }

  async #post (publisher: Transport, route: string, message: object, count: number): Promise<void> {
    const start = performance.now()
    try {
      await publisher.post(route, message, count, this.#timeoutMs)
    } catch (error) {
      const isRefusal = error instanceof PublisherError && error.status !== undefined && error.status < 500
      if (isRefusal || performance.now() - start >= this.#timeoutMs / 2) throw error
      await sleep(RETRY_PAUSE_MS)
      await publisher.post(route, message, count, this.#timeoutMs / 2)
    }
  }
}

function checkTicket (ticket: string): string {
  if (!isWord(ticket)) throw new TypeError('a ticket is 1 to 64 ASCII letters, digits, ".", "_" and "-", with no "." first; see newTicket()')
  return ticket
}

function checkId (id: Id): string {
  const text = exactText(id)
  if (text === undefined) throw new TypeError(`the id ${printable(String(id), 80)} is not valid Unicode, a safe integer or a bigint`)
  if (text.length * 3 > ID_BYTES_MAX && new TextEncoder().encode(text).length > ID_BYTES_MAX) {
    throw new RangeError(`an id has at most ${ID_BYTES_MAX} bytes`)
  }
  return text
}

function * batches (items: string[]): Generator<string[]> {
  let [start, length] = [0, 0]
  for (const [at, item] of items.entries()) {
    length += item.length + 1
    if (length > BATCH_LENGTH) {
      yield items.slice(start, at)
      start = at
      length = item.length + 1
    }
  }
  if (start < items.length) yield items.slice(start)
}
