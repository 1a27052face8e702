// The status page tells the truth while things go wrong. Each story has an edge and an origin of its own.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { after, before, describe, test } from 'node:test'

import { launch } from './chromium.js'
import { Servers, visit } from './servers.js'
import { openStatus, shows } from './status.js'

const servers = new Servers()
let browser
let edges = 0

before(async () => { browser = await launch() })

after(async () => {
  await browser?.close()
  await servers.stop()
})

/** An edge with default settings but for `keys`, and its page. */
async function scene (t, keys = '') {
  const origin = await servers.origin()
  const name = `edge-${++edges}`
  const file = join(servers.folder, `${name}.toml`)
  const settings = `listen = 0\n[[site]]\n[[site.route]]\npath = "/*"\norigin = "${origin.url}"\n${keys}`
  writeFileSync(file, settings)
  const flags = `--config ${file} --disk 0`
  const { child, log, found: [, url, admin] } = await servers.serve(flags)
  return { origin, child, log, url, admin, file, settings, flags, page: await openStatus(t, browser, admin) }
}

/** The 99th percentile since the start, in seconds. */
async function percentile (page) {
  const [, number, unit] = /^([\d.]+) (m?s) since/.exec(await page.locator('#latency .note').innerText()) ?? []
  return number / (unit === 'ms' ? 1000 : 1)
}

describe('the status page', { concurrency: 3 }, () => {
  for (const millis of [11_000, 123]) {
    test(`if one response in 31 takes ${millis} ms, the 99th percentile is within 20% of that`, async t => {
      const { page, url } = await scene(t)
      let most = 0
      for (const path of [...Array(30).fill('a'), `wait/${millis}`]) {
        const began = performance.now()
        await visit(`${url}/api/${path}`)
        most = Math.max(most, (performance.now() - began) / 1000)
      }

      // 29 hits in 31 responses, so the slow one has been counted.
      await shows(page, '#hits', '93.5% since the start')
      await shows(page, '#latency .note', 'median under 500 µs')

      const seconds = await percentile(page)
      assert.ok(seconds >= millis / 1000 * 0.8 && seconds <= most * 1.2, `${seconds} s, where the client saw ${most} s`)
    })
  }

  test('an origin stops and returns while all requests are hits, and is sent no request', async t => {
    const { page, url, origin } = await scene(t)
    let requests = 0
    origin.server.on('request', () => requests++)
    await visit(`${url}/api/a`)
    await shows(page, '#origins td', 'Up')

    origin.server.close().closeAllConnections()
    await shows(page, '#origins td', 'Down')
    await shows(page, '#notices', 'is down')
    assert.match((await visit(`${url}/api/a`)).headers.get('cache-status'), /hit/)

    origin.server.listen(new URL(origin.url).port, '127.0.0.1')
    await shows(page, '#origins td', 'Up')
    await page.locator('#notices').waitFor({ state: 'hidden' })
    assert.equal(requests, 1)
  })

  test("an origin's own 5xx answers are shown, and logged once a second at most", async t => {
    const { page, url, log } = await scene(t)
    const began = Date.now()

    for (let count = 0; count < 20; count++) await visit(`${url}/api/broken`)

    const seconds = Math.ceil((Date.now() - began) / 1000) + 1
    await shows(page, '#origins-note', 'With no usable response: 0. With a 5xx: 20.')
    await shows(page, '#origins td', 'Answers 5xx')
    await shows(page, '#notices', 'answered its last 20 requests with a 5xx')
    const lines = log().split('the origin answered 500').length - 1
    assert.ok(lines >= 1 && lines <= seconds, log())

    await visit(`${url}/api/a`)
    await shows(page, '#origins td', 'Up')
  })

  test("after a restart, the figures are the new process's", async t => {
    const { page, url, admin, child, flags } = await scene(t)
    for (let count = 0; count < 5; count++) await visit(`${url}/api/a`)
    await shows(page, '#hits strong', '80.0%')
    // The page gets its next reading only after the burst, so it sees no counter fall. Its clock
    // stands still meanwhile.
    let resume
    const burst = new Promise(resolve => { resume = resolve })
    await page.evaluate(() => {
      const now = performance.now()
      performance.now = () => now
    })
    await page.route('**/metrics', route => burst.then(() => route.continue()))

    child.kill('SIGKILL')
    await once(child, 'exit')
    const { found: [, newUrl] } = await servers.serve(flags, new URL(admin).port)
    for (const path of ['a', 'b', 'c', 'd', 'e', 'a', 'b', 'c']) await visit(`${newUrl}/api/${path}`)
    resume()

    await shows(page, '#requests', '8 since the start')
    assert.equal(await page.locator('#hits strong').innerText(), '37.5%')
    await page.unrouteAll({ behavior: 'ignoreErrors' })
  })

  test('the notice of a failed reload goes with the next good one', async t => {
    const { page, child, file, settings } = await scene(t)
    writeFileSync(file, 'colour = "red"')
    child.kill('SIGHUP')
    await shows(page, '#notices', 'The last reload failed')

    writeFileSync(file, settings)
    child.kill('SIGHUP')

    await page.locator('#notices').waitFor({ state: 'hidden' })
  })

  test('the notice of a refusal goes after two quiet minutes, and its count stays', async t => {
    const { page, url } = await scene(t, 'max_body = "1KiB"')
    await visit(url, { method: 'POST', body: 'x'.repeat(2000) })
    await shows(page, '#notices', 'in the last two minutes: 1.')

    await page.evaluate(() => {
      const now = performance.now.bind(performance)
      performance.now = () => now() + 121_000
    })

    await page.locator('#notices').waitFor({ state: 'hidden' })
    await shows(page, '#refusals', /since the start: \w+ 1\./)
  })
})
