// The reader and the writer, against the real publisher.

import assert from 'node:assert/strict'
import { describe, test } from 'node:test'

import { IdReader, IdWriter, newTicket, PublisherError } from '../src/index.js'
import { PATIENCE_MS, serve, until } from './support/index.js'
import { follow, publish, READ_TOKEN, TOKEN } from './support/publisher.js'

const NOWHERE = 'http://127.0.0.1:1/sets/products'

async function openTickets (url: string): Promise<string[]> {
  const response = await fetch(`${url}/tickets`, { headers: { authorization: `Bearer ${TOKEN}` } })
  return (await response.json() as { tickets: string[] }).tickets
}

describe('a reader', { concurrency: true }, () => {
  test('says "maybe" until it has a claim, counts what it saves, and says "maybe" once closed', async t => {
    const reader = new IdReader((await publish(t)).url)
    t.after(() => reader.close())
    assert.equal(reader.check(9), 'no_claim')
    assert.ok(await reader.waitForClaim(PATIENCE_MS))
    assert.deepEqual([1, 9, '09', 2 ** 53].map(id => reader.check(id)), ['passes', 'absent', 'odd_spelling', 'odd_spelling'])
    const { absent, downloads, keyType, trouble } = reader.status()
    assert.deepEqual({ absent, downloads, keyType, trouble }, { absent: 1, downloads: 1, keyType: 'int', trouble: undefined })
    const closed = reader.close()
    assert.ok(reader.mayContain(9))
    await closed
    assert.equal(await reader.waitForClaim(Infinity), false)
  })

  test('says "maybe" to text that is not Unicode', async t => {
    const reader = await follow(t, (await publish(t, { key: 'text' })).url)
    const answers = ['é', Buffer.from('é'), '\ud800', Buffer.from('é', 'latin1')].map(id => reader.check(id))
    assert.deepEqual(answers, ['absent', 'absent', 'odd_spelling', 'odd_spelling'])
  })

  test('loses its claim when the publisher dies, and says why', async t => {
    const publisher = await publish(t, { lease: '1s' })
    const reader = await follow(t, publisher.url)
    await publisher.stop()
    await until('the claim lapses', () => reader.mayContain(9))
    await until('the trouble is named', () => reader.status().trouble?.includes('ECONNREFUSED'))
  })

  test('needs the read token, if there is one', async t => {
    const { url } = await publish(t, { hasReadToken: true })
    await using stranger = new IdReader(url)
    await until('it is refused', () => stranger.status().trouble?.includes('status 401'))
    assert.equal(await stranger.waitForClaim(1), false)
    assert.equal((await follow(t, url, { token: `${READ_TOKEN}\r\n` })).check(9), 'absent')
  })

  test('downloads a damaged snapshot again, past any cache', async t => {
    const modes: Array<RequestCache | undefined> = []
    const reader = await follow(t, (await publish(t)).url, {
      fetch: async (url, init) => (url as string).includes('/snapshots/') && modes.push(init?.cache) === 1 ? new Response('{') : await fetch(url, init)
    })
    assert.deepEqual(modes, ['default', 'reload'])
    assert.equal(reader.check(9), 'absent')
  })

  test('gives up on an endless reply, and follows no redirect', async t => {
    const origin = await serve(t, (request, response) => {
      if (request.url?.startsWith('/sets/moved')) response.writeHead(302, { location: '/sets/endless' }).end()
      else response.write(Buffer.alloc(2 << 20))
    })
    await using endless = new IdReader(`${origin}/sets/endless`)
    await using moved = new IdReader(`${origin}/sets/moved`)
    await until('the reply is too long', () => endless.status().trouble?.includes('longer than 1048576 bytes'))
    await until('the redirect is refused', () => moved.status().trouble?.includes('redirects are not followed'))
  })

  test('refuses a bad URL or option, without repeating a secret', () => {
    const isDiscreet = (error: unknown) => error instanceof TypeError && !error.message.includes('secret')
    for (const url of ['127.0.0.1:1/sets/a', 'http://127.0.0.1:1/', `${NOWHERE}?token=secret`, 'http://a:secret@127.0.0.1:1/sets/a', 'file:///sets/a']) {
      assert.throws(() => new IdReader(url), isDiscreet, url)
    }
    for (const options of [{ token: 'a\nsecret' }, { token: '' }, { register: 'a&b' }, { register: 'a'.repeat(41) }]) {
      assert.throws(() => new IdReader(NOWHERE, options), isDiscreet)
    }
  })
})

describe('a writer', { concurrency: true }, () => {
  test('returns once a registered reader has the ids, and does not wait for one that has left', async t => {
    const { url } = await publish(t, { lease: '2s' })
    const reader = await follow(t, url, { register: 'test' })
    const [writer, ticket] = [new IdWriter(url, { token: TOKEN, timeoutMs: PATIENCE_MS }), newTicket()]
    await writer.announce(ticket, [7, 9007199254740993n])
    assert.ok(reader.mayContain(7) && reader.mayContain('9007199254740993'))
    assert.deepEqual(await openTickets(url), [ticket])
    await writer.done(ticket)
    await writer.announceCommitted(new Set(['8']))
    assert.ok(reader.mayContain(8))
    assert.deepEqual(await openTickets(url), [])

    const sent: string[] = []
    const leaving = await follow(t, url, { register: 'test', fetch: (url, init) => { sent.push(url as string); return fetch(url, init) } })
    await leaving.close()
    assert.equal(sent.at(-1), `${url}/leave`)
  })

  test('syncs a committed row to registered readers', async t => {
    const { url, insert } = await publish(t, { lease: '2s' })
    const reader = await follow(t, url, { register: 'shop' })
    const writer = new IdWriter(url, { token: TOKEN, timeoutMs: PATIENCE_MS })
    // The first one waits out the publisher's first lease.
    await writer.sync()
    await until('it is refused', () => !reader.mayContain(9))
    insert(9)
    await writer.sync()
    assert.ok(reader.mayContain(9))
  })

  test('tells every publisher, though one fails', async t => {
    const { url } = await publish(t, { lease: '100ms' })
    const impostor = await serve(t, (_, response) => response.end('ok'))
    const writer = new IdWriter([`${impostor}/sets/products`, url], { token: TOKEN, timeoutMs: PATIENCE_MS })
    await assert.rejects(writer.announce('t1', [7]), /what answers is not a publisher/)
    assert.deepEqual(await openTickets(url), ['t1'])
    await assert.rejects(new IdWriter(url, { token: TOKEN, timeoutMs: PATIENCE_MS }).announce('t2', ['x']), { name: 'PublisherError', status: 422 })
  })

  test('sends a long list in parts, and tries a failure once more', async () => {
    const [ids, received] = [Array.from({ length: 600 }, (_, index) => `${index}`.padEnd(4096, '\x01')), [] as string[]]
    let requests = 0
    const fetch = (_: unknown, init?: RequestInit) => {
      assert.ok((init?.body as string).length < 1 << 20)
      if (requests++ === 0) return Promise.resolve(new Response('busy', { status: 503 }))
      const message = JSON.parse(init?.body as string) as { ids: string[] }
      received.push(...message.ids)
      return Promise.resolve(Response.json({ v: 1, accepted: message.ids.length }))
    }
    await new IdWriter(NOWHERE, { fetch, timeoutMs: PATIENCE_MS }).announceCommitted(ids)
    assert.deepEqual(received, ids)
  })

  test('gives up on a publisher that does not answer', async t => {
    const writer = new IdWriter(`${await serve(t, () => {})}/sets/products`, { timeoutMs: 50 })
    await assert.rejects(writer.done('t1'), error => error instanceof PublisherError && error.message.includes('no answer within'))
  })

  test('refuses what would announce another id than was meant', async () => {
    const writer = new IdWriter(NOWHERE, { fetch: () => assert.fail('nothing may be sent') })
    for (const ids of ['42', Buffer.from('42'), [2 ** 53], ['\ud800']]) await assert.rejects(writer.announceCommitted(ids), TypeError)
    await assert.rejects(writer.announceCommitted(['é'.repeat(2049)]), /at most 4096 bytes/)
    await assert.rejects(writer.announce('a b', [1]), /a ticket is/)
  })
})
