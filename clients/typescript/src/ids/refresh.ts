// Carries a follower's polls and downloads over HTTP.

import { messageOf, printable, PublisherError } from '../errors.js'
import { Bloom } from '../filter/bloom.js'
import { loadXxh64, type Xxh64 } from '../xxh64.js'
import { sleep } from './clock.js'
import type { Follower } from './follower.js'
import type { Transport } from './transport.js'
import { formatPoll, type Offer, parseReply, randomWord, type Reply } from './wire.js'

/** How long a reply may take, beyond the time that the publisher may hold the poll. */
const POLL_PATIENCE_MS = 5000
const DOWNLOAD_PATIENCE_MS = 30_000
const LEAVE_PATIENCE_MS = 1000
const PAUSE_MS_MIN = 25

/** A wait that doubles with each failure, with jitter so that readers spread out. */
class Backoff {
  failures = 0

  constructor (readonly msMax: number) {}

  pause (signal: AbortSignal): Promise<void> {
    return sleep(Math.min(PAUSE_MS_MIN * 2 ** this.failures++, this.msMax) * (1 + Math.random()) / 2, signal)
  }
}

export class Refresh {
  trouble: string | undefined
  leaseMs: number | undefined
  stalenessMs: number | undefined
  downloads = 0
  failures = 0
  readonly #follower: Follower
  readonly #transport: Transport
  readonly #name: string | undefined
  readonly #polls = new Backoff(1000)
  readonly #downloads = new Backoff(30_000)
  #download: { offer: Offer, controller: AbortController, ended: Promise<void> } | undefined

  constructor (follower: Follower, transport: Transport, name: string | undefined) {
    this.#follower = follower
    this.#transport = transport
    this.#name = name
  }

  /** Follows the feed until `signal` is aborted, and then leaves. It never rejects. */
  async run (signal: AbortSignal, onClaim: () => void): Promise<void> {
    signal.addEventListener('abort', () => {
      this.#follower.forget()
      this.#download?.controller.abort()
    })
    const xxh64 = await loadXxh64().catch((error: unknown) => this.#fail(error))
    if (xxh64 === undefined) return
    while (!signal.aborted) {
      try {
        await this.#poll(xxh64, signal)
        if (this.#follower.claimLeftMs() > 0) onClaim()
        this.#polls.failures = 0
      } catch (error) {
        if (signal.aborted) break
        this.#fail(error)
        await this.#polls.pause(signal)
      }
    }
    if (this.#name === undefined) return
    // If this fails, writers wait out the lease.
    await this.#transport.post('leave', { reader: this.#name }, 1, LEAVE_PATIENCE_MS).catch(() => {})
  }

  async #poll (xxh64: Xxh64, signal: AbortSignal): Promise<void> {
    const poll = this.#follower.poll(randomWord(8))
    if (poll === undefined) return this.#download?.ended
    const body = await this.#transport.poll(formatPoll(poll, this.#name), poll.waitMs + POLL_PATIENCE_MS, signal)
    signal.throwIfAborted()
    this.#note(this.#follower.receive(() => parseReply(xxh64, body)))

    const offer = this.#follower.download
    if (offer === this.#download?.offer) return
    this.#download?.controller.abort()
    const controller = new AbortController()
    this.#download = offer && { offer, controller, ended: this.#fetchSnapshot(xxh64, offer, controller.signal) }
  }

  #note (reply: Reply): void {
    this.leaseMs = reply.leaseMs
    this.stalenessMs = reply.stalenessMs
    if (reply.validMs > 0) {
      this.trouble = undefined
    } else if (this.#follower.download === undefined || this.trouble === undefined) {
      // A download's failure says more than "the reader holds no snapshot".
      this.trouble = reply.why === undefined ? undefined : printable(reply.why)
    }
  }

  async #fetchSnapshot (xxh64: Xxh64, offer: Offer, signal: AbortSignal): Promise<void> {
    // Snapshots are immutable, so a browser would serve a damaged copy for ever.
    const cache = this.#downloads.failures > 0 ? 'reload' : 'default'
    let bloom
    try {
      bloom = Bloom.open(xxh64, await this.#transport.download(offer.hash, cache, DOWNLOAD_PATIENCE_MS, signal), offer.hash)
      this.downloads++
      this.#downloads.failures = 0
    } catch (error) {
      if (signal.aborted) return
      this.#fail(error)
      await this.#downloads.pause(signal)
    }
    this.#follower.downloaded(offer, bloom)
  }

  #fail (error: unknown): undefined {
    this.failures++
    this.trouble = error instanceof PublisherError ? error.message : `${this.#transport.url}: ${printable(messageOf(error))}`
  }
}
