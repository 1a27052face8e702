// The reader's rules: what to ask, and what a reply allows it to believe. Whoever drives this sends
// one poll at a time, and downloads beside the polls. A mistake here is a 404 for a row that exists.

import type { Bloom } from '../filter/bloom.js'
import { canonical, isUtf8, type Key, type KeyType } from '../filter/key.js'
import { type Clock, type Moment, now, since } from './clock.js'
import type { Offer, Poll, Reply } from './wire.js'

/**
 * What a reader knows of an id. Every answer but `absent` means "maybe".
 *
 * - `absent`: the set does not hold it.
 * - `passes`: it is in the set, or a false positive.
 * - `odd_spelling`: it is not spelled as the set's ids are, as with `042`, so the filter was not asked.
 * - `no_claim`: the reader has no filter yet, or its claim has ended.
 */
export type Answer = 'absent' | 'passes' | 'odd_spelling' | 'no_claim'

/** How long a poll may be held when the last one brought nothing. */
const IDLE_WAIT_MS = 250
const WAIT_MS_MAX = 10_000
/** Allows for clocks whose rates differ by 1%. */
const CLAIM_SHARE = 0.98

interface Replica {
  readonly bloom: Bloom
  readonly epoch: string
  readonly snapshot: number
  seq: number
}

export class Follower {
  readonly #clock: Clock
  /** The filter that lookups use. */
  #held: Replica | undefined
  /** The one that takes its place, once it has been replayed as far. */
  #next: Replica | undefined
  #download: Offer | undefined
  #sent: { poll: Poll, at: Moment } | undefined
  #claim: { start: Moment, ms: number } | undefined
  #isIdle = false

  constructor (clock: Clock) {
    this.#clock = clock
  }

  /** The snapshot that should be downloading. */
  get download (): Offer | undefined {
    return this.#download
  }

  get keyType (): KeyType | undefined {
    return this.#held?.bloom.header.keyType
  }

  check (id: Key): Answer {
    const bloom = this.#held?.bloom
    if (bloom === undefined) return 'no_claim'
    const key = canonical(id, bloom.header.keyType)
    // An id that is not Unicode could never be announced.
    if (key === undefined || (id instanceof Uint8Array && !isUtf8(id))) return 'odd_spelling'
    if (bloom.has(key)) return 'passes'
    return this.claimLeftMs() > 0 ? 'absent' : 'no_claim'
  }

  claimLeftMs (): number {
    if (this.#claim === undefined) return 0
    const left = this.#claim.ms - since(this.#clock, this.#claim.start)
    if (left > 0) return left
    // Setting the wall clock back must not revive it.
    this.endClaim()
    return 0
  }

  /** The poll to send now. There is none while there is nothing to keep fed until a download ends. */
  poll (nonce: string): Poll | undefined {
    this.#swapIfReady()
    if (this.#held === undefined && this.#download !== undefined) return undefined
    const held = this.#held && { epoch: this.#held.epoch, snapshot: this.#held.snapshot, seq: (this.#next ?? this.#held).seq }
    const left = this.claimLeftMs()
    const waitMs = left === 0 && this.#isIdle ? IDLE_WAIT_MS : Math.min(Math.floor(left / 3), WAIT_MS_MAX)
    this.#sent = { poll: { nonce, waitMs, held }, at: now(this.#clock) }
    return this.#sent.poll
  }

  /** Takes the answer to the last poll. If it cannot be read, or is to another poll, the claim ends and this throws. */
  receive (read: () => Reply): Reply {
    const [sent, claim] = [this.#sent, this.#claim]
    this.#sent = this.#claim = undefined
    const reply = read()
    if (sent?.poll.nonce !== reply.nonce) throw new Error('the reply is to another poll; no cache may keep the feed')
    this.#claim = claim
    this.#isIdle = reply.validMs === 0 && reply.added.length === 0

    const [asked, held] = [sent.poll.held, this.#held]
    if (held === undefined || asked?.epoch !== reply.epoch) {
      this.forget()
    } else if (reply.from === asked.seq) {
      for (const replica of [this.#next, held]) feed(replica, asked.seq, reply.added)
      if (reply.validMs > 0) this.#claim = { start: sent.at, ms: reply.validMs * CLAIM_SHARE }
    } else if (asked.seq < held.seq) {
      // A gap in the replay leaves the held filter as good as it was.
      this.#next = undefined
    } else {
      this.forget()
    }
    if (!this.#swapIfReady() && this.#next === undefined) this.#download ??= reply.offer
    return reply
  }

  /** Ends the download of `offer`, with a verified filter or with nothing. */
  downloaded (offer: Offer, bloom: Bloom | undefined): void {
    if (offer !== this.#download) return
    this.#download = undefined
    this.#next = bloom && { bloom, epoch: offer.epoch, snapshot: offer.snapshot, seq: offer.seq }
  }

  endClaim (): void {
    this.#claim = undefined
  }

  forget (): void {
    this.#claim = this.#held = this.#next = this.#download = undefined
  }

  /** Never during a poll, whose reply is worked out for the snapshot that it named. */
  #swapIfReady (): boolean {
    if (this.#next === undefined || this.#next.seq < (this.#held?.seq ?? 0)) return false
    this.#held = this.#next
    this.#next = undefined
    this.#isIdle = false
    return true
  }
}

function feed (replica: Replica | undefined, from: number, added: Reply['added']): void {
  // A download that ended during the poll may start before this reply does.
  if (replica === undefined || replica.seq < from) return
  // Earlier additions may be of rows that its snapshot knows to be gone.
  for (const [h1, h2] of added.slice(replica.seq - from)) replica.bloom.addHashes(h1, h2)
  replica.seq = Math.max(replica.seq, from + added.length)
}
