/**
 * The distinct pairs of hashes among those added. A `Set` stops at 2^24 entries, and takes several
 * times the memory.
 */
export class HashSet {
  size = 0
  /** Pairs, by open addressing. Two zeros mark a free slot: no key is known to hash to them. */
  #slots = new BigUint64Array(1024)

  add (h1: bigint, h2: bigint): void {
    if (this.size * 8 >= this.#slots.length * 3) this.#grow()
    const slots = this.#slots
    const mask = slots.length - 2
    for (let at = Number(h1 & 0x7fffffffn) & mask; ; at = (at + 2) & mask) {
      if (slots[at] === h1 && slots[at + 1] === h2) return
      if (slots[at] === 0n && slots[at + 1] === 0n) {
        slots[at] = h1
        slots[at + 1] = h2
        this.size++
        return
      }
    }
  }

  forEach (visit: (h1: bigint, h2: bigint) => void): void {
    visitAll(this.#slots, visit)
  }

  #grow (): void {
    const old = this.#slots
    this.#slots = new BigUint64Array(old.length * 2)
    this.size = 0
    visitAll(old, (h1, h2) => this.add(h1, h2))
  }
}

function visitAll (slots: BigUint64Array, visit: (h1: bigint, h2: bigint) => void): void {
  for (let at = 0; at < slots.length; at += 2) {
    if (slots[at] !== 0n || slots[at + 1] !== 0n) visit(slots[at]!, slots[at + 1]!)
  }
}
