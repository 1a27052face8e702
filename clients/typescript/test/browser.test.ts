// The reader in Chromium, on a page of another origin than the publisher's. CHROMIUM names the
// browser, if `chromium` is not on the PATH.

import assert from 'node:assert/strict'
import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { after, test, type TestContext } from 'node:test'

import { chromium, type Page } from 'playwright-core'

import * as inNode from '../src/index.js'
import { CLIENT, PATIENCE_MS, run, serve, until } from './support/index.js'
import { publish, READ_TOKEN, TOKEN } from './support/publisher.js'

// The page's own.
declare const forestall: typeof inNode
declare const reader: inNode.IdReader

const PAGE = `<!doctype html><link rel="icon" href="data:,">
<script type="importmap">{"imports": {"xxhash-wasm": "/node_modules/xxhash-wasm/esm/xxhash-wasm.js"}}</script>
<script type="module">import * as forestall from '/build/src/index.js'; window.forestall = forestall</script>`

const executablePath = process.env.CHROMIUM ?? (await run('sh', ['-c', 'command -v chromium'])).stdout.trim()
const browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] })
after(() => browser.close())

/** Opens a page that has the client. `asked` gathers what the API at its origin is asked. */
async function open (t: TestContext, headers = {}): Promise<{ page: Page, origin: string, asked: string[] }> {
  const asked: string[] = []
  const origin = await serve(t, ({ url = '' }, response) => {
    if (url === '/') {
      response.writeHead(200, { 'content-type': 'text/html', ...headers }).end(PAGE)
    } else if (/^[\w/-]+\.js$/.test(url)) {
      void readFile(join(CLIENT, url)).then(script => response.writeHead(200, { 'content-type': 'text/javascript' }).end(script))
    } else {
      asked.push(url)
      response.end()
    }
  })
  const page = await browser.newPage()
  t.after(() => page.close())
  await page.goto(origin, { timeout: PATIENCE_MS })
  return { page, origin, asked }
}

function startReader (page: Page, url: string, options: { token?: string, register?: string } = {}): Promise<void> {
  return page.evaluate(([url, options]) => { Object.assign(window, { reader: new forestall.IdReader(url, options) }) }, [url, options] as const)
}

function untilAbsent (page: Page, id: number): Promise<void> {
  return until(`${id} is absent`, () => page.evaluate(id => !reader.mayContain(id), id))
}

function untilTrouble (page: Page, text: string): Promise<void> {
  return until(`the trouble is "${text}"`, () => page.evaluate(text => reader.status().trouble?.includes(text), text))
}

test('a page builds the file that Node builds', async t => {
  const { page } = await open(t)
  const keys = ['/', '/café', '/日本語/🦀', 'x'.repeat(70_000)]
  const file = await page.evaluate(async keys => [...(await forestall.Filter.build(keys, { rate: 1e-6, seed: 7 })).toBytes()], keys)
  assert.deepEqual(file, [...(await inNode.Filter.build(keys, { rate: 1e-6, seed: 7 })).toBytes()])
})

test('a page follows a publisher with a token, and sends only the requests that can succeed', async t => {
  const { page, origin, asked } = await open(t)
  const { url } = await publish(t, { flags: ['--allow-origin', origin], hasReadToken: true })
  await startReader(page, url, { token: READ_TOKEN })
  await untilAbsent(page, 9)
  const statuses = await page.evaluate(() => {
    window.fetch = forestall.wrapFetch(reader, '/api/products/{id}')
    return Promise.all([1, 8, 9].map(async id => (await fetch(`api/products/${id}`)).status))
  })
  assert.deepEqual(statuses, [200, 404, 404])
  assert.deepEqual(asked, ['/api/products/1'])
})

test('a page that the publisher does not allow says "maybe", and names the flag', async t => {
  const { page, origin } = await open(t)
  await startReader(page, (await publish(t)).url)
  await untilTrouble(page, `--allow-origin ${origin}`)
  assert.equal(await page.evaluate(() => reader.check(9)), 'no_claim')
})

test('a page that forbids WebAssembly says "maybe", and why', async t => {
  const { page } = await open(t, { 'content-security-policy': "script-src 'self' 'unsafe-inline'" })
  await startReader(page, (await publish(t, { flags: ['--allow-origin', '*'] })).url)
  await untilTrouble(page, 'WebAssembly')
  assert.deepEqual(await page.evaluate(async () => [await reader.waitForClaim(Infinity), reader.mayContain(9)]), [false, true])
})

test('a tab that wakes from a suspend does not trust its old claim', async t => {
  const { page, origin } = await open(t)
  const { url } = await publish(t, { lease: '2s', flags: ['--allow-origin', origin] })
  await startReader(page, url, { register: 'tab' })
  await untilAbsent(page, 9)

  // The debugger stops the page as a suspend would, and the steady clock misses that time.
  const session = await page.context().newCDPSession(page)
  await session.send('Debugger.enable')
  const paused = new Promise(resolve => session.once('Debugger.paused', resolve))
  const answers = page.evaluate(async () => {
    while (reader.mayContain(9)) await reader.waitForClaim(1000)
    const frozen = performance.now()
    // eslint-disable-next-line no-debugger
    debugger
    performance.now = () => frozen
    const onWaking = reader.check(9)
    Reflect.deleteProperty(performance, 'now')
    return onWaking
  })
  await paused
  // This returns when the stopped reader's lease has run out.
  await new inNode.IdWriter(url, { token: TOKEN, timeoutMs: PATIENCE_MS }).announceCommitted([9])
  await session.send('Debugger.resume')
  assert.equal(await answers, 'no_claim')

  await untilAbsent(page, 8)
  assert.equal(await page.evaluate(() => reader.check(9)), 'passes')
  await page.evaluate(() => reader.close())
})
