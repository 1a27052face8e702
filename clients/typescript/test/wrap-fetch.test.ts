import assert from 'node:assert/strict'
import { test } from 'node:test'

import { wrapFetch } from '../src/index.js'
import { readJson, until } from './support/index.js'
import { follow, publish } from './support/publisher.js'

const API = 'https://api.test'
const ITEM = `${API}/products/{id}`

/** Stands in for the network: whatever is sent gets a 200. */
const options = { fetch: () => Promise.resolve(new Response('sent')) }

test('an absent id gets a local 404 that says why', async t => {
  const reader = await follow(t, (await publish(t)).url)
  const fetch = wrapFetch(reader, ITEM, options)
  const response = await fetch(`${API}/products/9?fields=name#top`)
  assert.deepEqual([response.status, response.statusText, response.url], [404, 'Not Found', `${API}/products/9?fields=name`])
  assert.deepEqual(Object.fromEntries(response.headers), {
    'content-type': 'application/json', 'cache-control': 'no-store', 'cache-status': 'forestall-client; detail=id-filter'
  })
  assert.deepEqual(await response.json(), { error: 'not found', why: 'the id filter does not hold this id, so no request was sent' })
  const head = await fetch(new Request(`${API}/products/9`), { method: 'head' })
  assert.deepEqual([head.status, head.body], [404, null])
  assert.equal((await fetch(new URL(`${API}:443/products/9`))).status, 404)
  assert.equal(reader.status().absent, 3)
})

test('whatever the API might answer is sent', async t => {
  const reader = await follow(t, (await publish(t)).url)
  const fetch = wrapFetch(reader, ITEM, options)
  const paths = ['1', '09', '%39', '9;v=1', '9/', '9/reviews', '9.json', '', 'search'].map(id => `${API}/products/${id}`)
  for (const url of [...paths, `${API}/v2/products/9`, `${API}:8443/products/9`, 'https://other.test/products/9', 'no URL']) {
    assert.equal((await fetch(url)).status, 200, url)
  }
  for (const init of [{ method: 'OPTIONS' }, { body: 'x' }, { signal: AbortSignal.abort() }]) {
    assert.equal((await fetch(`${API}/products/9`, init)).status, 200)
  }
  assert.equal(reader.status().absent, 0)
  assert.equal((await wrapFetch(reader, `${ITEM}.json`, { fetch })(`${API}/products/9.json`)).status, 404)
})

test('text ids are skipped only where a pattern matches them whole', async t => {
  const reader = await follow(t, (await publish(t, { key: 'text', ids: ['sku-1'] })).url)
  assert.equal((await wrapFetch(reader, ITEM, options)(`${API}/products/sku-9`)).status, 200)
  const fetch = wrapFetch(reader, ITEM, { ...options, idPattern: /sku-\d+|x/g })
  const responses = await Promise.all(['sku-9', 'sku-9', 'sku-1', 'sku-9a', 'box'].map(id => fetch(`${API}/products/${id}`)))
  assert.deepEqual(responses.map(response => response.status), [404, 404, 200, 200, 200])
})

test("nothing is skipped during a write through any of a reader's wrappers, nor for a lease after it", async t => {
  const reader = await follow(t, (await publish(t)).url)
  const status = reader.status()
  t.mock.method(reader, 'status', () => ({ ...status, leaseMs: 2000, stalenessMs: undefined }))
  let time = Math.ceil(performance.now())
  t.mock.method(performance, 'now', () => time)
  let fail = () => {}
  const write = wrapFetch(reader, ITEM, { fetch: () => new Promise((_, reject) => { fail = () => reject(new Error('lost')) }) })
  const read = async () => (await wrapFetch(reader, ITEM, options)(`${API}/products/9`)).status

  assert.equal(await read(), 404)
  const writing = write(`${API}/orders`, { method: 'POST' })
  time += 5000
  assert.equal(await read(), 200)
  fail()
  await assert.rejects(writing, /lost/)
  time += 2039
  assert.equal(await read(), 200)
  time += 2
  assert.equal(await read(), 404)
})

for (const flags of [[], ['--every', '1s', '--staleness', '3s']]) {
  test(`a write is read back though the lease is short, in a ${flags.length === 0 ? 'live' : 'scanned'} set`, async t => {
    const { url, insert } = await publish(t, { lease: '100ms', flags })
    const fetch = wrapFetch(await follow(t, url), ITEM, options)
    insert(4)
    await fetch(`${API}/graphql`, { method: 'POST' })
    await until('it skips again', async () => {
      const { status } = await fetch(`${API}/products/9`)
      assert.equal((await fetch(`${API}/products/4`)).status, 200)
      return status === 404
    })
  })
}

test('the routes that all clients share', async t => {
  const shared = readJson<{
    ids: string[]
    routes: Array<{ template: string, skipped: string[], sent: string[] }>
    refused_templates: string[]
  }>('clients/conformance/routes.json')
  const reader = await follow(t, (await publish(t, { key: 'text', ids: shared.ids })).url)
  for (const { template, skipped, sent } of shared.routes) {
    const fetch = wrapFetch(reader, API + template, { ...options, idPattern: /.*/ })
    for (const path of skipped) assert.equal((await fetch(API + path)).status, 404, path)
    for (const path of sent) assert.equal((await fetch(API + path)).status, 200, path)
  }
  assert.equal(reader.status().absent, shared.routes.flatMap(route => route.skipped).length)
  for (const template of shared.refused_templates) assert.throws(() => wrapFetch(reader, API + template), /one \{id\} in its path/, template)
})

test('a template has an origin and one {id}', async t => {
  const reader = await follow(t, (await publish(t)).url)
  for (const template of ['/products/{id}', 'https://{shop}.test/{id}', `${API}/products/:id`, `${ITEM}/{id}`, `${ITEM}.{format}`, `${ITEM}?v=1`, `${API}/products?id={id}`]) {
    assert.throws(() => wrapFetch(reader, template), /one \{id\} in its path/, template)
  }
})
