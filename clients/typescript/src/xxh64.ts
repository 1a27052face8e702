// XXH64 is WebAssembly, which loads asynchronously. A top-level await would hide that, but would
// keep the package out of service workers and `require`, and take a whole page down where a
// content security policy forbids WebAssembly.

import xxhash from 'xxhash-wasm'

export type Xxh64 = (bytes: Uint8Array, seed: bigint) => bigint

/** Input is copied into WebAssembly's memory, which never shrinks, so a long one goes in pieces. */
const PIECE_BYTES = 1 << 16

let loading: Promise<Xxh64> | undefined

export function loadXxh64 (): Promise<Xxh64> {
  loading ??= xxhash().then(hasher => (bytes, seed) => {
    if (bytes.length <= PIECE_BYTES) return hasher.h64Raw(bytes, seed)
    const stream = hasher.create64(seed)
    for (let at = 0; at < bytes.length; at += PIECE_BYTES) stream.update(bytes.subarray(at, at + PIECE_BYTES))
    return stream.digest()
  })
  return loading
}

export function toHex (hash: bigint): string {
  return hash.toString(16).padStart(16, '0')
}
