// Every list in spec/vectors/portable.json and ids.json.

import assert from 'node:assert/strict'
import { describe, test } from 'node:test'

import { Bloom } from '../src/filter/bloom.js'
import { planHeader } from '../src/filter/header.js'
import { canonical } from '../src/filter/key.js'
import { Probes } from '../src/filter/probes.js'
import { Follower } from '../src/ids/follower.js'
import { parseReply, type Position } from '../src/ids/wire.js'
import { Filter, FilterError, type KeyType } from '../src/index.js'
import { loadXxh64, toHex } from '../src/xxh64.js'
import { readJson, utf8 } from './support/index.js'

interface Readable { name: string, file: string, members: string[], absent: string[] }
interface Step { at_ms: number, poll?: Position | null, reply?: string, download?: string, file?: string, absent?: string[], maybe?: string[] }

const portable = readJson<{
  sizes: Array<{ n: number, p: number, m: number, k: number }>
  hashes: Array<{ key: string, s: number, h1: string, h2: string, m: number, bits: number[] }>
  spellings: Array<{ type: KeyType, key: string, canonical: string | null }>
  built: Array<Readable & { n: number, p: number, s: number, key: KeyType }>
  readable: Readable[]
  refused: Array<{ name: string, file: string }>
}>('spec/vectors/portable.json')

const ids = readJson<{
  spellings: Array<{ type: KeyType, id: string, looked_up: string | null }>
  additions: Array<{ s: number, key: string, added: string }>
  readable: Array<{ about: string, body: string }>
  refused: Array<{ about: string, body: string }>
  stories: Array<{ about: string, steps: Step[] }>
}>('spec/vectors/ids.json')

const xxh64 = await loadXxh64()

function hashesOf (key: string, seed: number): [bigint, bigint] {
  const bytes = canonical(key, 'text')!
  return [xxh64(bytes, BigInt(seed)), xxh64(bytes, BigInt(seed) + 1n)]
}

function assertSpelling (type: KeyType, key: string, wanted: string | null): void {
  for (const form of [key, utf8(key)]) assert.deepEqual(canonical(form, type), wanted === null ? undefined : utf8(wanted), `${type} ${key}`)
}

function attempt<T> (action: () => T): T | undefined {
  try {
    return action()
  } catch {
    return undefined
  }
}

describe('portable.json', () => {
  test('sizes', () => {
    for (const size of portable.sizes) {
      const { n, p, m, k } = planHeader(size.n, size.p, 0, 'text')
      assert.deepEqual({ n, p, m, k }, size)
    }
  })

  test('hashes', () => {
    for (const { key, s, h1, h2, m, bits } of portable.hashes) {
      const [first, second] = hashesOf(key, s)
      assert.deepEqual([toHex(first), toHex(second)], [h1, h2])
      const probes = new Probes(m)
      probes.setStride(second)
      assert.deepEqual(bits.map((_, index) => index === 0 ? probes.first(first) : probes.next()), bits)
    }
  })

  test('spellings', () => {
    for (const { type, key, canonical } of portable.spellings) assertSpelling(type, key, canonical)
  })

  test('built', async () => {
    for (const { name, members, n, p, s, key, file } of portable.built) {
      const filter = await Filter.build(members, { rate: p, seed: s, keyType: key, expect: n })
      assert.equal(new TextDecoder().decode(filter.toBytes()), file, name)
    }
  })

  test('readable', async () => {
    for (const { name, file, members, absent } of [...portable.readable, ...portable.built]) {
      const filter = await Filter.fromBytes(utf8(file))
      assert.deepEqual([...members, ...absent].filter(key => filter.mayContain(key)), members, name)
    }
  })

  test('refused', async () => {
    for (const { name, file } of portable.refused) await assert.rejects(Filter.fromBytes(utf8(file)), FilterError, name)
  })
})

describe('ids.json', () => {
  test('spellings', () => {
    for (const { type, id, looked_up } of ids.spellings) assertSpelling(type, id, looked_up)
  })

  test('additions', () => {
    for (const { s, key, added } of ids.additions) assert.equal(hashesOf(key, s).map(toHex).join(''), added)
  })

  test('readable and refused', () => {
    for (const { about, body } of ids.readable) assert.equal(parseReply(xxh64, utf8(body)).nonce, 'n', about)
    for (const { about, body } of ids.refused) assert.throws(() => parseReply(xxh64, utf8(body)), /reply|version/, about)
  })

  // Either clock must end a claim by itself.
  for (const running of ['steady', 'wall']) {
    test(`stories, with only the ${running} clock running`, () => {
      for (const { about, steps } of ids.stories) {
        let time = 0
        const follower = new Follower({ steady: () => 0, wall: () => 0, [running]: () => time })
        for (const { at_ms, poll, reply, download, file = '', absent = [], maybe = [] } of steps) {
          time = at_ms
          const where = `${about}, at ${time} ms`
          if (poll !== undefined) assert.deepEqual(follower.poll('n')!.held, poll ?? undefined, where)
          if (reply !== undefined) attempt(() => follower.receive(() => parseReply(xxh64, utf8(reply))))
          if (download !== undefined) {
            assert.equal(follower.download?.hash, download, where)
            follower.downloaded(follower.download, attempt(() => Bloom.open(xxh64, utf8(file), download)))
          }
          assert.deepEqual([...absent, ...maybe].filter(id => follower.check(id) === 'absent'), absent, where)
        }
      }
    })
  }
})
