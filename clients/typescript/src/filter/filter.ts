import { printable } from '../errors.js'
import { loadXxh64 } from '../xxh64.js'
import { Bloom } from './bloom.js'
import { HashSet } from './hash-set.js'
import { planHeader } from './header.js'
import { canonical, exactText, type Key, type KeyType } from './key.js'

export interface BuildOptions {
  /** The share of absent keys that may pass. The default is 0.001. */
  rate?: number | undefined
  /** From 0, the default, to 2^53 − 1. */
  seed?: number | undefined
  /** The default is `text`. */
  keyType?: KeyType | undefined
  /** Size the filter for this many keys, and not for the distinct ones. No key is then held in memory. */
  expect?: number | undefined
}

/** A Bloom filter in Forestall's portable format. */
export class Filter {
  readonly #bloom: Bloom

  private constructor (bloom: Bloom) {
    this.#bloom = bloom
  }

  /**
   * Builds the filter that `forestall filter build` would. Neither order nor repeats change it.
   *
   * Rejects with a `TypeError` if a key is not in its type's spelling, and with a `RangeError` if an
   * option is out of range.
   */
  static async build (keys: Iterable<Key> | AsyncIterable<Key>, options: BuildOptions = {}): Promise<Filter> {
    const { rate = 0.001, seed = 0, keyType = 'text', expect } = options
    const header = planHeader(expect ?? 0, rate, seed, keyType)
    const xxh64 = await loadXxh64()
    if (expect !== undefined) {
      const bloom = Bloom.empty(xxh64, header)
      await forEachKey(keys, keyType, key => bloom.add(key))
      return new Filter(bloom)
    }
    const [hashes, seed1, seed2] = [new HashSet(), BigInt(seed), BigInt(seed) + 1n]
    await forEachKey(keys, keyType, key => hashes.add(xxh64(key, seed1), xxh64(key, seed2)))
    const bloom = Bloom.empty(xxh64, planHeader(hashes.size, rate, seed, keyType))
    hashes.forEach((h1, h2) => bloom.addHashes(h1, h2))
    return new Filter(bloom)
  }

  /**
   * Opens a file's contents. They are read in place, so do not change them afterwards.
   *
   * Rejects with a `FilterError` if the file is damaged, or of an unknown version.
   */
  static async fromBytes (file: Uint8Array | ArrayBuffer): Promise<Filter> {
    if (typeof file?.byteLength !== 'number') throw new TypeError("a filter is opened from a file's bytes, as a Uint8Array or an ArrayBuffer")
    const bytes = ArrayBuffer.isView(file) ? new Uint8Array(file.buffer, file.byteOffset, file.byteLength) : new Uint8Array(file)
    return new Filter(Bloom.open(await loadXxh64(), bytes))
  }

  /** What the keys spell. */
  get keyType (): KeyType {
    return this.#bloom.header.keyType
  }

  /** The hash seed. */
  get seed (): number {
    return this.#bloom.header.s
  }

  /**
   * Returns `false` only if the filter was built without `key`. It never throws: `042` as an `int`, a
   * number that is not a safe integer, and broken Unicode all give `true`.
   */
  mayContain (key: Key): boolean {
    const bytes = canonical(key, this.#bloom.header.keyType)
    return bytes === undefined || this.#bloom.has(bytes)
  }

  /** The file. */
  toBytes (): Uint8Array<ArrayBuffer> {
    return this.#bloom.toBytes()
  }
}

async function forEachKey (keys: Iterable<Key> | AsyncIterable<Key>, type: KeyType, visit: (key: Uint8Array) => void): Promise<void> {
  if (typeof keys === 'string' || keys instanceof Uint8Array) throw new TypeError('the keys must be a list, not one key')
  const take = (key: Key) => visit(canonical(key, type) ?? refuse(key, type))
  if (Symbol.asyncIterator in keys) {
    for await (const key of keys) take(key)
  } else {
    for (const key of keys) take(key)
  }
}

function refuse (key: Key, type: KeyType): never {
  const text = key instanceof Uint8Array ? new TextDecoder().decode(key) : exactText(key)
  const spelling = type === 'int' ? 'an integer in plain decimal, such as 42 or -7' : 'a UUID with dashes'
  const wanted = text === undefined ? 'valid Unicode, a safe integer, a bigint or bytes' : spelling
  throw new TypeError(`the key ${JSON.stringify(printable(text ?? String(key), 80))} is not ${wanted}`)
}
