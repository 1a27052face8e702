// The bits `(h1 + i·h2) mod 2^64 mod m`, found one after another. BigInt arithmetic would allocate
// at each step, so hashes are kept as halves, and positions as doubles.

const HALF = 2 ** 32
/** Up to this size, a remainder times 2^16 is exact in a double. */
const EXACT_BITS_MAX = 2 ** 36

const wide = new BigUint64Array([1n])
const halves = new Uint32Array(wide.buffer)
const LOW = halves[0] === 1 ? 0 : 1
const HIGH = 1 - LOW

export class Probes {
  readonly #bits: number
  /** What a position gains when the sum wraps: −2^64 mod m. */
  readonly #wrap: number
  #high = 0
  #low = 0
  #bit = 0
  #strideHigh = 0
  #strideLow = 0
  #stride = 0

  constructor (bits: number) {
    this.#bits = bits
    this.#wrap = (bits - Number((1n << 64n) % BigInt(bits))) % bits
  }

  /** The first position. It needs no `h2`, and settles half of the lookups of absent keys. */
  first (h1: bigint): number {
    this.#bit = this.#reduce(h1)
    this.#high = halves[HIGH]!
    this.#low = halves[LOW]!
    return this.#bit
  }

  setStride (h2: bigint): void {
    this.#stride = this.#reduce(h2)
    this.#strideHigh = halves[HIGH]!
    this.#strideLow = halves[LOW]!
  }

  next (): number {
    const low = this.#low + this.#strideLow
    const high = this.#high + this.#strideHigh + Number(low >= HALF)
    this.#low = low >>> 0
    this.#high = high >>> 0
    this.#bit = this.#add(this.#add(this.#bit, this.#stride), this.#wrap * Number(high >= HALF))
    return this.#bit
  }

  /** Without a branch, which would be mispredicted half of the time. */
  #add (a: number, b: number): number {
    const over = a - (this.#bits - b)
    return over + this.#bits * Number(over < 0)
  }

  /** Returns `hash mod m`, and leaves the hash in `halves`. */
  #reduce (hash: bigint): number {
    wide[0] = hash
    const bits = this.#bits
    if (bits > EXACT_BITS_MAX) return Number(hash % BigInt(bits))
    const low = halves[LOW]!
    const upper = remainder(halves[HIGH]! * 0x10000 + (low >>> 16), bits)
    return remainder(upper * 0x10000 + (low & 0xffff), bits)
  }
}

/** `%` on doubles is a call to the C library. */
function remainder (value: number, divisor: number): number {
  return value - Math.floor(value / divisor) * divisor
}
