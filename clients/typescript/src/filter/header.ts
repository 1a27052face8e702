// A filter's parameters: choosing them, reading and writing them, and the checksum that guards them.

import { FilterError, printable } from '../errors.js'
import { asObject, isCount, parseObject } from '../json.js'
import { toHex, type Xxh64 } from '../xxh64.js'
import { isKeyType, type KeyType } from './key.js'

const VERSION = 'forestall-1'
/** Double hashing errs far above its plan in smaller filters. */
const BITS_MIN = 2 ** 15
const BITS_MAX = 2 ** 36
const RATE_MIN = 1e-30

/** The letters are the format's: planned keys, planned rate, bits, probes and seed. */
export interface Header {
  readonly n: number
  readonly p: number
  readonly m: number
  readonly k: number
  readonly s: number
  readonly keyType: KeyType
}

export function planHeader (n: number, p: number, s: number, keyType: KeyType): Header {
  if (!isCount(n)) throw new RangeError(`the number of keys must be a whole number, not ${String(n)}`)
  if (typeof p !== 'number' || !(p >= RATE_MIN && p < 1)) {
    throw new RangeError(`the rate must be at least ${RATE_MIN} and below 1, such as 0.01 for 1%, not ${p}`)
  }
  if (!isCount(s)) throw new RangeError(`the seed must be a whole number from 0 to 2^53 - 1, not ${String(s)}`)
  if (!isKeyType(keyType)) throw new TypeError(`the key type must be text, int or uuid, not ${String(keyType)}`)
  // Every writer keeps to this order of operations, so that all round alike.
  const ideal = Math.ceil(-n * Math.log(p) / (Math.LN2 * Math.LN2))
  if (ideal > BITS_MAX) throw new RangeError('the filter would have more than 2^36 bits; raise the rate')
  const k = Math.max(1, Math.round(-Math.log(p) / Math.LN2))
  return { n, p, m: nextPrime(Math.max(ideal, BITS_MIN)), k, s, keyType }
}

function nextPrime (floor: number): number {
  for (let candidate = floor + 1 - floor % 2; ; candidate += 2) {
    let divisor = 3
    while (divisor * divisor <= candidate && candidate % divisor !== 0) divisor += 2
    if (divisor * divisor > candidate) return candidate
  }
}

/** Reads the first line, with the checksum that it claims. */
export function parseHeader (line: Uint8Array): { header: Header, checksum: string } {
  const fields = parseObject(line)
  if (typeof fields?.version !== 'string') throw damaged("its first line is not a filter's header")
  if (fields.version !== VERSION) {
    throw new FilterError(`the filter's version is "${printable(fields.version, 40)}"; this release reads only "${VERSION}"`)
  }
  const { n, p, m, k, s } = asObject(fields.bloom) ?? {}
  const { key: keyType, xxh64: checksum } = asObject(fields.forestall) ?? {}
  if (!isCount(n) || typeof p !== 'number' || !isCount(m) || m < 1 || !isCount(k) || k < 1 || k > 255 || !isCount(s)) {
    throw damaged('one of n, p, m, k and s is missing or out of range')
  }
  if (typeof checksum !== 'string') throw damaged('its header has lost its checksum')
  if (!isKeyType(keyType)) throw new FilterError("the filter's key type is none of text, int and uuid")
  return { header: { n, p, m, k, s, keyType }, checksum }
}

/** The first line, without its line feed. */
export function formatHeader ({ n, p, m, k, s, keyType }: Header, checksum: string): string {
  // JavaScript would write 1e-6 as 0.000001.
  const rate = p < 1e-5 ? p.toExponential() : String(p)
  const bloom = `{"n":${n},"p":${rate},"m":${m},"k":${k},"s":${s}}`
  return `{"version":"${VERSION}","bloom":${bloom},"forestall":{"key":"${keyType}","xxh64":"${checksum}"}}`
}

export function checksumOf (xxh64: Xxh64, { n, p, m, k, s, keyType }: Header, text: Uint8Array): string {
  const parameters = new Uint8Array(40 + keyType.length)
  const view = new DataView(parameters.buffer)
  for (const [at, count] of [[0, n], [16, m], [24, k], [32, s]] as const) view.setBigUint64(at, BigInt(count), true)
  view.setFloat64(8, p, true)
  parameters.set(new TextEncoder().encode(keyType), 40)
  return toHex(xxh64(text, xxh64(parameters, 0n)))
}

export function damaged (why: string): FilterError {
  return new FilterError(`the filter is damaged: ${why}`)
}
