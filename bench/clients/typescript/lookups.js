// Times lookups beside bloom-filters, npm's most used Bloom filter, and bloomfilter, a lean one.

import assert from 'node:assert/strict'

import bloomFilters from 'bloom-filters'
import { BloomFilter } from 'bloomfilter'

import { Filter } from '../../../clients/typescript/build/src/index.js'

const KEYS = 1_000_000
const RATE = 0.001
const ROUNDS = 7
const SHAPES = { Ids: id => `${id}`, Paths: id => `/catalogue/products/${id}/index.html` }

/** Each is given the members, and returns a function that counts the keys which pass, in a loop of its own. */
const LIBRARIES = {
  async forestall (members) {
    const filter = await Filter.build(members, { rate: RATE })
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

/** A million keys would take it many minutes. The smaller filter can only favour it. */
const FEWER_KEYS = { 'bloom-filters': 10_000 }

/** Flat strings, as keys from a request are. */
function keysFrom (first, shape) {
  return JSON.parse(JSON.stringify(Array.from({ length: KEYS }, (_, index) => shape(first + index + 1))))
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
  const lists = [keysFrom(0, shape), keysFrom(KEYS, shape)]
  const contenders = []
  for (const [name, make] of Object.entries(LIBRARIES)) {
    const [members, others] = lists.map(keys => keys.slice(0, FEWER_KEYS[name]))
    contenders.push({ name, members, others, count: await make(members), absent: [], present: [] })
  }
  for (let round = 0; round <= ROUNDS; round++) {
    for (const { name, members, others, count, absent, present } of contenders) {
      absent.push(time(count, others))
      present.push(time(count, members))
      assert.equal(present[round].passed, members.length, `${name} has lost a key`)
    }
  }
  for (const { name, members, others, absent, present } of contenders) {
    const rate = (absent[0].passed * 100 / others.length).toFixed(3)
    console.log(`| ${title} | ${name} | ${members.length} | ${summary(absent)} | ${summary(present)} | ${rate}% |`)
  }
}
