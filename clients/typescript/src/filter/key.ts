// From a key to the bytes that are hashed. A database may take `042` for the id 42, so a key that is
// not in its type's one spelling has no bytes, and can never be called absent.

/** Text is hashed as UTF-8, and a number as its decimal digits. */
export type Key = string | number | bigint | Uint8Array

/** What a filter's keys spell. */
export type KeyType = 'text' | 'int' | 'uuid'

const MINUS = 0x2d
const ZERO = 0x30
const LOWER_CASE = 0x20
const LONE_SURROGATE = /\p{Surrogate}/u

const encoder = new TextEncoder()
const strictDecoder = new TextDecoder('utf-8', { fatal: true })
const scratch = new Uint8Array(256)
/** A view for each length, so that a lookup allocates none. */
const views: Uint8Array[] = Array.from({ length: scratch.length + 1 }, (_, length) => scratch.subarray(0, length))

export function isKeyType (value: unknown): value is KeyType {
  return value === 'text' || value === 'int' || value === 'uuid'
}

/** The key in its type's spelling, if it has one. The next call may overwrite the result. */
export function canonical (key: Key, type: KeyType): Uint8Array | undefined {
  const bytes = key instanceof Uint8Array ? key : encode(key)
  if (bytes === undefined || type === 'text') return bytes
  if (type === 'uuid') return foldUuid(bytes)
  return isPlainInteger(bytes) ? bytes : undefined
}

/** The key as text, unless that could name another key: a rounded number, or broken Unicode. */
export function exactText (key: unknown): string | undefined {
  if (typeof key === 'string') return LONE_SURROGATE.test(key) ? undefined : key
  return typeof key === 'bigint' || Number.isSafeInteger(key) ? String(key) : undefined
}

export function isUtf8 (bytes: Uint8Array): boolean {
  try {
    strictDecoder.decode(bytes)
    return true
  } catch {
    return false
  }
}

function encode (key: unknown): Uint8Array | undefined {
  const ascii = typeof key === 'string' ? encodeShortAscii(key) : undefined
  if (ascii !== undefined) return ascii
  const text = exactText(key)
  return text === undefined ? undefined : encodeShortAscii(text) ?? encoder.encode(text)
}

/** Several times as fast as a call to `TextEncoder`. */
function encodeShortAscii (text: string): Uint8Array | undefined {
  if (text.length > scratch.length) return undefined
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at)
    if (code > 0x7f) return undefined
    scratch[at] = code
  }
  return views[text.length]
}

function isDigit (byte: number): boolean {
  return byte >= ZERO && byte <= ZERO + 9
}

function isPlainInteger (bytes: Uint8Array): boolean {
  const first = bytes[0] === MINUS ? 1 : 0
  if (bytes[first] === ZERO) return bytes.length === 1
  for (let at = first; at < bytes.length; at++) {
    if (!isDigit(bytes[at]!)) return false
  }
  return bytes.length > first
}

function foldUuid (bytes: Uint8Array): Uint8Array | undefined {
  if (bytes.length !== 36) return undefined
  for (let at = 0; at < 36; at++) {
    const byte = bytes[at]!
    const lower = byte | LOWER_CASE
    const isDash = at === 8 || at === 13 || at === 18 || at === 23
    if (isDash ? byte !== MINUS : !isDigit(byte) && (lower < 0x61 || lower > 0x66)) return undefined
    scratch[at] = lower
  }
  return views[36]
}
