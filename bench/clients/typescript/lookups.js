// Times lookups beside bloom-filters, npm's most used Bloom filter, and bloomfilter, a lean one.

import assert from 'node:assert/strict'

import bloomFilters from 'bloom-filters'
import { BloomFilter } from 'bloomfilter'

import { Filter } from '../../../clients/typescript/build/src/index.js'

const RATE = 0.001
const ROUNDS = 7
const SHAPES = { Ids: id => `${id}`, Paths: id => `/catalogue/products/${id}/index.html` }

/** Each is given the members, and returns a function that counts the keys which pass, in a loop of its own. */
const LIBRARIES = {
  async forestall (members) {
    const filter = await Filter.build(members, { rate: RATE, expect: members.length })
    return keys => keys.reduce((passed, key) => passed + filter.mayContain(key), 0)
  },
  bloomfilter (members) {
    const filter = BloomFilter.withTargetError(members.length, RATE)
    for (const key of members) filter.add(key)
    return keys => keys.reduce((passed, key) => passed + filter.test(key), 0)
  },
  'bloom-filters' (members) {
    const filter = bloomFilters.BloomFilter.from(members, RATE)
    return keys => keys.reduce((passed, key) => passed + filter.has(key), 0)
  }
}

/** The members, and the lookups in a round. A million would take bloom-filters minutes; the smaller filter can only favour it. */
const SIZES = { forestall: [1_000_000, 100_000], bloomfilter: [1_000_000, 100_000], 'bloom-filters': [10_000, 2000] }

/** Flat strings, as keys from a request are. */
function keysFrom (first, length, shape) {
  return JSON.parse(JSON.stringify(Array.from({ length }, (_, index) => shape(first + index + 1))))
}

function time (count, keys) {
  const start = performance.now()
  const passed = count(keys)
  return { ns: (performance.now() - start) * 1e6 / keys.length, passed }
}

/** The first round warms up. */
function summary (rounds) {
  const times = rounds.slice(1).map(({ ns }) => Math.round(ns)).sort((a, b) => a - b)
  return `${times[ROUNDS >> 1]} (${times[0]}-${times.at(-1)})`
}

console.log('| Keys | Library | Members | Absent key, ns | Present key, ns | Measured rate |\n|---|---|---|---|---|---|')
for (const [title, shape] of Object.entries(SHAPES)) {
  const contenders = []
  for (const [name, make] of Object.entries(LIBRARIES)) {
    const [size, lookups] = SIZES[name]
    const count = await make(keysFrom(0, size, shape))
    contenders.push({ name, count, members: keysFrom(0, lookups, shape), others: keysFrom(size, lookups, shape), absent: [], present: [] })
  }
  for (let round = 0; round <= ROUNDS; round++) {
    for (const { name, members, others, count, absent, present } of contenders) {
      absent.push(time(count, others))
      present.push(time(count, members))
      assert.equal(present[round].passed, members.length, `${name} has lost a key`)
    }
  }
  for (const { name, others, absent, present } of contenders) {
    const rate = (absent[0].passed * 100 / others.length).toFixed(3)
    console.log(`| ${title} | ${name} | ${SIZES[name][0]} | ${summary(absent)} | ${summary(present)} | ${rate}% |`)
  }
}
