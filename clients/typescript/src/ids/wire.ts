// The id protocol's messages. spec/ids.md has their form.

import { asObject, isCount, parseObject } from '../json.js'
import { toHex, type Xxh64 } from '../xxh64.js'

export const VERSION = 1
export const MESSAGE_BYTES_MAX = 1 << 20

const TRAILER_BYTES = 20
const ADDITION_DIGITS = 32

/** How far a reader has come. */
export interface Position {
  readonly epoch: string
  readonly snapshot: number
  readonly seq: number
}

export interface Poll {
  readonly nonce: string
  readonly waitMs: number
  readonly held: Position | undefined
}

/** A snapshot to download, and where to replay it from. */
export interface Offer extends Position {
  readonly hash: string
}

export interface Reply {
  readonly nonce: string
  readonly epoch: string
  readonly from: number | undefined
  readonly added: ReadonlyArray<readonly [bigint, bigint]>
  readonly validMs: number
  readonly offer: Offer | undefined
  readonly leaseMs: number
  readonly stalenessMs: number | undefined
  readonly why: string | undefined
}

export function isWord (value: unknown): value is string {
  return typeof value === 'string' && /^[\w-][\w.-]{0,63}$/.test(value)
}

/** So many random bytes, in hexadecimal. */
export function randomWord (bytes: number): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(bytes)), byte => byte.toString(16).padStart(2, '0')).join('')
}

/** Words need no escaping. */
export function formatPoll ({ nonce, waitMs, held }: Poll, reader: string | undefined): string {
  const name = reader === undefined ? '' : `&reader=${reader}`
  const position = held === undefined ? '' : `&epoch=${held.epoch}&snapshot=${held.snapshot}&seq=${held.seq}`
  return `v=${VERSION}&nonce=${nonce}&wait_ms=${waitMs}${name}${position}`
}

/** Throws unless the reply is whole, of our version, and of sound form. */
export function parseReply (xxh64: Xxh64, body: Uint8Array): Reply {
  const line = body.subarray(0, -TRAILER_BYTES)
  if (String.fromCharCode(...body.subarray(line.length)) !== `\n"${toHex(xxh64(line, 0n))}"\n`) {
    throw new Error("the reply is damaged, or not a publisher's")
  }
  const fields = parseObject(line) ?? {}
  const version = checked('v', fields.v, isCount)
  if (version !== VERSION) throw new Error(`version ${version} of the protocol is unknown here, where it is ${VERSION}`)
  const epoch = checked('epoch', fields.epoch, isWord)
  checked('mode', fields.mode, isText)
  optional('covers', fields.covers, isCount)
  return {
    nonce: checked('nonce', fields.nonce, isWord),
    epoch,
    from: optional('from', fields.from, isCount),
    added: parseAdditions(checked('added', fields.added, isAdditions)),
    validMs: checked('valid_ms', fields.valid_ms, isCount),
    offer: fields.snapshot == null ? undefined : parseOffer(epoch, fields.snapshot),
    leaseMs: checked('lease_ms', fields.lease_ms, isCount),
    stalenessMs: optional('staleness_ms', fields.staleness_ms, isCount),
    why: optional('why', fields.why, isText)
  }
}

function parseOffer (epoch: string, snapshot: unknown): Offer {
  const { number, hash, seq } = asObject(snapshot) ?? {}
  return {
    epoch,
    snapshot: checked('snapshot.number', number, isCount),
    seq: checked('snapshot.seq', seq, isCount),
    hash: checked('snapshot.hash', hash, isHash)
  }
}

function parseAdditions (digits: string): Array<[bigint, bigint]> {
  const hash = (at: number) => BigInt(`0x${digits.slice(at, at + 16)}`)
  const addition = (_: unknown, index: number): [bigint, bigint] => [hash(index * ADDITION_DIGITS), hash(index * ADDITION_DIGITS + 16)]
  return Array.from({ length: digits.length / ADDITION_DIGITS }, addition)
}

function checked<T> (name: string, value: unknown, isSound: (value: unknown) => value is T): T {
  if (!isSound(value)) throw new Error(`the reply is not understood: its ${name} is missing or unsound`)
  return value
}

function optional<T> (name: string, value: unknown, isSound: (value: unknown) => value is T): T | undefined {
  return value == null ? undefined : checked(name, value, isSound)
}

function isText (value: unknown): value is string {
  return typeof value === 'string'
}

function isHash (value: unknown): value is string {
  return isText(value) && /^[0-9a-f]{16}$/.test(value)
}

function isAdditions (value: unknown): value is string {
  return isText(value) && value.length % ADDITION_DIGITS === 0 && !/[^0-9a-f]/.test(value)
}
