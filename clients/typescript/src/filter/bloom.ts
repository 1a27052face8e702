// A portable filter's bits, read and set where they lie in its Base64 line. spec/filters.md has the format.

import type { Xxh64 } from '../xxh64.js'
import { checksumOf, damaged, formatHeader, type Header, parseHeader } from './header.js'
import { Probes } from './probes.js'

const HEADER_BYTES_MAX = 64 * 1024
const LINE_FEED = 0x0a
const QUOTE = 0x22
const OPENING_BRACE = 0x7b
const PADDING = 0x3d

const ALPHABET = new TextEncoder().encode('ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/')
/** Each byte's Base64 value. Any other byte has every bit set, so that damage never says "absent". */
const VALUES = Int8Array.from({ length: 256 }, (_, byte) => ALPHABET.indexOf(byte))

export class Bloom {
  readonly header: Header
  readonly #xxh64: Xxh64
  /** The characters between the second line's quotes. */
  readonly #text: Uint8Array
  readonly #probes: Probes
  readonly #seed1: bigint
  readonly #seed2: bigint

  private constructor (xxh64: Xxh64, header: Header, text: Uint8Array) {
    this.header = header
    this.#xxh64 = xxh64
    this.#text = text
    this.#probes = new Probes(header.m)
    this.#seed1 = BigInt(header.s)
    this.#seed2 = this.#seed1 + 1n
  }

  static empty (xxh64: Xxh64, header: Header): Bloom {
    const bytes = Math.ceil(header.m / 8)
    const text = new Uint8Array(Math.ceil(bytes / 3) * 4)
    return new Bloom(xxh64, header, text.fill(ALPHABET[0]!).fill(PADDING, Math.ceil(bytes * 8 / 6)))
  }

  /** Verifies `file`, and keeps it without a copy. With `wanted`, only that checksum will do. */
  static open (xxh64: Xxh64, file: Uint8Array, wanted?: string): Bloom {
    const [line, text] = splitLines(file)
    const { header, checksum } = parseHeader(line)
    const needed = Math.ceil(header.m / 6)
    if (text.length < needed) throw damaged(`its second line has ${text.length} characters, but ${header.m} bits need ${needed}`)
    if (checksumOf(xxh64, header, text) !== checksum) throw damaged('its checksum does not match')
    if (wanted !== undefined && checksum !== wanted) throw damaged(`it is not the snapshot ${wanted}`)
    return new Bloom(xxh64, header, text)
  }

  has (key: Uint8Array): boolean {
    const probes = this.#probes
    if (this.#isClear(probes.first(this.#xxh64(key, this.#seed1)))) return false
    probes.setStride(this.#xxh64(key, this.#seed2))
    for (let left = this.header.k - 1; left > 0; left--) {
      if (this.#isClear(probes.next())) return false
    }
    return true
  }

  add (key: Uint8Array): void {
    this.addHashes(this.#xxh64(key, this.#seed1), this.#xxh64(key, this.#seed2))
  }

  addHashes (h1: bigint, h2: bigint): void {
    const probes = this.#probes
    this.#set(probes.first(h1))
    probes.setStride(h2)
    for (let left = this.header.k - 1; left > 0; left--) this.#set(probes.next())
  }

  toBytes (): Uint8Array<ArrayBuffer> {
    const checksum = checksumOf(this.#xxh64, this.header, this.#text)
    const head = new TextEncoder().encode(`${formatHeader(this.header, checksum)}\n"`)
    const file = new Uint8Array(head.length + this.#text.length + 2)
    file.set(head)
    file.set(this.#text, head.length)
    file.set([QUOTE, LINE_FEED], file.length - 2)
    return file
  }

  #isClear (bit: number): boolean {
    const index = Math.floor(bit / 6)
    // A buffer that was transferred to a worker reads as undefined.
    return (VALUES[this.#text[index] ?? 0]! & (32 >> (bit - index * 6))) === 0
  }

  #set (bit: number): void {
    const index = Math.floor(bit / 6)
    this.#text[index] = ALPHABET[(VALUES[this.#text[index]!]! | (32 >> (bit - index * 6))) & 63]!
  }
}

/** The first line, and the inside of the second line's quotes. Editors and Git may have been at the file. */
function splitLines (file: Uint8Array): [Uint8Array, Uint8Array] {
  const hasMark = file[0] === 0xef && file[1] === 0xbb && file[2] === 0xbf
  const content = trim(file.subarray(hasMark ? 3 : 0))
  if (content.length === 0) throw damaged('it is empty')
  if (content[0]! >= 0xfe || content[0] === 0 || content[1] === 0) throw damaged('it seems to be UTF-16; save it as UTF-8')
  if (content[0] !== OPENING_BRACE) throw damaged('it does not start with a JSON header')
  const end = content.subarray(0, HEADER_BYTES_MAX).indexOf(LINE_FEED)
  if (end < 0) throw damaged('no second line follows its header')
  const rest = trim(content.subarray(end))
  if (rest.length < 2 || rest[0] !== QUOTE || rest[rest.length - 1] !== QUOTE) {
    throw damaged('its second line is cut short, or is not one quoted string')
  }
  return [content.subarray(0, end), rest.subarray(1, -1)]
}

function trim (bytes: Uint8Array): Uint8Array {
  const isText = (byte: number) => byte !== 0x20 && byte !== 0x09 && byte !== 0x0a && byte !== 0x0c && byte !== 0x0d
  return bytes.subarray(Math.max(0, bytes.findIndex(isText)), bytes.findLastIndex(isText) + 1)
}
