/// <reference lib="esnext.disposable" preserve="true" />

import type { Key, KeyType } from '../filter/key.js'
import { sleep, systemClock } from './clock.js'
import { type Answer, Follower } from './follower.js'
import { Refresh } from './refresh.js'
import { Transport, type TransportOptions } from './transport.js'
import { isWord, randomWord } from './wire.js'

const NAME_LENGTH_MAX = 40

/** Names a method that is for wrappers. The package does not export it. */
export const checkUncounted = Symbol('checkUncounted')

export interface IdReaderOptions extends TransportOptions {
  /**
   * Makes writers wait for this reader, so that it never calls an announced id absent. Without it,
   * it may do so for one lease longer. A registered reader that stalls delays writers by up to a
   * lease, so do not register a browser tab.
   *
   * The name is up to 40 ASCII letters, digits, `.`, `_` and `-`. It gains a random ending, so
   * readers may share it.
   */
  register?: string | undefined
}

export interface IdReaderStatus {
  /** For how much longer the reader may say "absent". 0 if it may not. */
  readonly claimMs: number
  /** Why the last poll or download brought no claim or no filter. */
  readonly trouble: string | undefined
  /** The key type of the filter that it holds. */
  readonly keyType: KeyType | undefined
  /** The publisher's lease, once it has replied. */
  readonly leaseMs: number | undefined
  /** For how long after its commit a row that nobody announced may be called absent. A strict set has no such bound. */
  readonly stalenessMs: number | undefined
  /** The lookups that said "absent": the requests that were saved. */
  readonly absent: number
  /** The snapshots that were downloaded. */
  readonly downloads: number
  /** The polls and downloads that failed. */
  readonly failures: number
}

/**
 * A copy of one set's filter, kept current in the background. Until the publisher is reached, and
 * whenever its claim lapses, every answer is "maybe". It keeps a Node process alive until it is closed.
 */
export class IdReader {
  readonly #follower = new Follower(systemClock)
  readonly #closing = new AbortController()
  readonly #waiters = new Set<AbortController>()
  readonly #refresh: Refresh
  readonly #ended: Promise<void>
  #hasEnded = false
  #absent = 0

  /**
   * Starts to follow the set at `url`, such as `http://127.0.0.1:7070/sets/products`.
   *
   * @throws TypeError if the URL or an option cannot be used.
   */
  constructor (url: string | URL, options: IdReaderOptions = {}) {
    this.#refresh = new Refresh(this.#follower, new Transport(url, options), uniqueName(options.register))
    const wake = () => this.#waiters.forEach(waiter => waiter.abort())
    this.#ended = this.#refresh.run(this.#closing.signal, wake).then(() => {
      this.#hasEnded = true
      wake()
    })
  }

  /** Returns `false` only if the set does not hold `id`. It does no I/O, and never throws. */
  mayContain (id: Key): boolean {
    return this.check(id) !== 'absent'
  }

  /** Like {@link mayContain}, with the reason for a "maybe". */
  check (id: Key): Answer {
    const answer = this.#follower.check(id)
    if (answer === 'absent') this.#absent++
    return answer
  }

  /** Like {@link check}, for a lookup that saves no request. */
  [checkUncounted] (id: Key): Answer {
    return this.#follower.check(id)
  }

  /** Resolves to `true` once the reader has a claim, or to `false` after `timeoutMs` or when it closes. */
  async waitForClaim (timeoutMs: number): Promise<boolean> {
    if (!this.#hasEnded && this.#follower.claimLeftMs() === 0) {
      const waiter = new AbortController()
      this.#waiters.add(waiter)
      await sleep(timeoutMs, waiter.signal)
      this.#waiters.delete(waiter)
    }
    return this.#follower.claimLeftMs() > 0
  }

  /** How the reader stands now. */
  status (): IdReaderStatus {
    const { trouble, leaseMs, stalenessMs, downloads, failures } = this.#refresh
    const claimMs = Math.ceil(this.#follower.claimLeftMs())
    return { claimMs, trouble, keyType: this.#follower.keyType, leaseMs, stalenessMs, absent: this.#absent, downloads, failures }
  }

  /** Ends the claim at once, and stops. It never rejects, and takes up to a second if the reader is registered. */
  close (): Promise<void> {
    this.#closing.abort()
    return this.#ended
  }

  [Symbol.asyncDispose] (): Promise<void> {
    return this.close()
  }
}

/** Two readers under one name would acknowledge for each other. */
function uniqueName (name: string | undefined): string | undefined {
  if (name === undefined) return undefined
  if (!isWord(name) || name.length > NAME_LENGTH_MAX) {
    throw new TypeError(`a reader's name is 1 to ${NAME_LENGTH_MAX} ASCII letters, digits, ".", "_" and "-", with no "." first`)
  }
  return `${name}-${randomWord(8)}`
}
