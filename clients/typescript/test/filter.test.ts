import assert from 'node:assert/strict'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { Readable } from 'node:stream'
import { test } from 'node:test'

import { Probes } from '../src/filter/probes.js'
import { type BuildOptions, Filter, FilterError, type Key } from '../src/index.js'
import { FORESTALL, newFolder, run, utf8 } from './support/index.js'

test("a file is Rust's, whatever the order and the repeats, and however its rate is written", async () => {
  const cwd = newFolder()
  const keys = Array.from({ length: 20_000 }, (_, index) => `/${'é日🦀x'.repeat(index % 80)}/${index}`)
  writeFileSync(join(cwd, 'keys'), keys.join('\n'))
  for (const rate of [0.5, 0.00001, 2.5e-6, 1e-30]) {
    await run(FORESTALL, ['filter', 'build', 'keys', '-o', 'out', '--rate', String(rate), '--seed', '77'], { cwd })
    const filter = await Filter.build([...keys.toReversed(), ...keys.slice(0, 500)], { rate, seed: 77 })
    assert.ok(readFileSync(join(cwd, 'out')).equals(filter.toBytes()), `at ${rate}`)
  }
})

test('probes agree with BigInt arithmetic at every size', () => {
  const edges = [0n, 1n, 2n ** 32n - 1n, 2n ** 32n, 2n ** 63n, 2n ** 64n - 1n, 0x9e3779b97f4a7c15n]
  for (const bits of [1, 2, 32_771, 2 ** 32 - 1, 2 ** 32, 2 ** 36 - 5, 2 ** 36, 2 ** 36 + 31, 2 ** 53 - 1]) {
    const probes = new Probes(bits)
    for (const h1 of edges) {
      for (const h2 of edges) {
        probes.setStride(h2)
        for (let i = 0n; i < 30n; i++) {
          assert.equal(i === 0n ? probes.first(h1) : probes.next(), Number(BigInt.asUintN(64, h1 + i * h2) % BigInt(bits)))
        }
      }
    }
  }
})

test('numbers, bigints, text and bytes name the same key, from a list or a stream', async () => {
  const filter = await Filter.build(Readable.from([42, 9007199254740993n, '-7', utf8('0')]), { keyType: 'int' })
  for (const key of ['42', 42n, '9007199254740993', -7, -0, Buffer.from('42')]) assert.ok(filter.mayContain(key))
  for (const key of [43, '9007199254740992', 44n, utf8('45')]) assert.ok(!filter.mayContain(key))
})

test('what cannot be spelled exactly is "maybe" in a lookup, and an error in a build', async () => {
  const filter = await Filter.build([])
  assert.ok(!filter.mayContain('a'))
  for (const key of [2 ** 53, 1.5, NaN, 'a\ud800', null, undefined, {}, Symbol('id')] as Key[]) {
    assert.ok(filter.mayContain(key))
    await assert.rejects(Filter.build([key]), TypeError)
  }
  await assert.rejects(Filter.build(['042'], { keyType: 'int' }), /"042" is not an integer in plain decimal/)
  await assert.rejects(Filter.build('abc'), /must be a list/)
})

test("folding a UUID leaves the caller's bytes alone", async () => {
  const upper = '123E4567-E89B-12D3-A456-426614174000'
  const bytes = utf8(upper)
  const filter = await Filter.build([bytes, upper.toLowerCase()], { keyType: 'uuid' })
  assert.deepEqual(bytes, utf8(upper))
  assert.match(new TextDecoder().decode(filter.toBytes()), /"n":1,/)
})

test('a bad option is refused by name', async () => {
  const bad = { rate: [0, 1, NaN, '0.1'], seed: [-1, 2 ** 53, 0.5], keyType: ['integer'], expect: [-1, 2 ** 50] }
  for (const [name, values] of Object.entries(bad)) {
    for (const value of values) {
      const options: BuildOptions = { [name]: value }
      await assert.rejects(Filter.build(['a'], options), /the (rate|seed|key type|number of keys) must|2\^36 bits/)
    }
  }
})

test('no changed or missing byte turns a member into "absent"', async () => {
  const file = (await Filter.build(['member'], { rate: 0.01 })).toBytes()
  for (let at = 0; at < file.length - 1; at += at < 200 ? 1 : 97) {
    await assert.rejects(Filter.fromBytes(file.subarray(0, at)), FilterError)
    await assert.rejects(Filter.fromBytes(file.with(at, file[at]! ^ 1)), FilterError)
  }
})

test('a file in UTF-16, or read as text, is refused with the cause', async () => {
  const text = new TextDecoder().decode((await Filter.build(['a'])).toBytes())
  await assert.rejects(Filter.fromBytes(Buffer.from(`\ufeff${text}`, 'utf16le')), /UTF-16/)
  await assert.rejects(Filter.fromBytes(text as never), /Uint8Array/)
})

test('a filter whose buffer was handed to a worker says "maybe"', async () => {
  const { buffer } = (await Filter.build(['a'])).toBytes()
  const filter = await Filter.fromBytes(buffer)
  assert.ok(!filter.mayContain('b'))
  structuredClone(buffer, { transfer: [buffer] })
  assert.ok(filter.mayContain('a') && filter.mayContain('b'))
})
