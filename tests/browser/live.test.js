// Drives the status page's live view and its rankings in Chromium, and `forestall tail` beside them.
//
//     FORESTALL=target/debug/forestall node --test tests/browser/live.test.js
//
// With SCREENSHOTS set to a folder, it saves the page there, wide and narrow.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { join } from 'node:path'
import { after, before, test } from 'node:test'

import { launch } from './chromium.js'
import { Servers, TOKEN, until, visit } from './servers.js'
import { openStatus, shows } from './status.js'

const servers = new Servers()
let browser, origin

before(async () => {
  origin = await servers.origin()
  browser = await launch()
})

after(async () => {
  await browser?.close()
  await servers.stop()
})

async function startEdge (adminPort) {
  const { child, found: [, url, admin] } = await servers.serve(`--origin ${origin.url} --listen 0 --disk 0`, adminPort)
  return { child, url, admin }
}

async function watch (page, token = TOKEN) {
  await page.fill('#watch [name=token]', token)
  await page.click('#watch button')
}

for (const width of [1280, 390]) {
  test(`requests appear as they end, and are ranked, at ${width} px`, async t => {
    const edge = await startEdge()
    const page = await openStatus(t, browser, edge.admin, { viewport: { width, height: 900 } })
    await shows(page, '#costs-note', 'Enter the admin token')
    await watch(page)
    await shows(page, '#live-state', 'Watching: 0')

    for (const path of ['/api/a', '/api/a', '/api/broken', '/api/wait/300', `/${'long-'.repeat(20)}?q=%3Cb%3E&api_key=secret`]) await visit(edge.url + path)
    await visit(`${edge.url}/cart`, { method: 'POST' })

    await shows(page, '#live-state', 'Watching: 6')
    const rows = await page.locator('#live tbody tr').allTextContents()
    assert.match(rows[0], /POST 127.*\/cart.*BYPASSmethod/)
    assert.match(rows[1], /q=%3Cb%3E&api_key=REDACTED/)
    assert.match(rows[3], new RegExp(`500.*/api/brokenroute /\\*.*MISSstatus${origin.url}500 in `))
    assert.match(rows[4], /HIT/)
    await shows(page, '#misses tbody tr:first-child', /^not-cached.*360\.0%$/)
    await shows(page, '#costs tbody tr', '/api/wait/300')
    await shows(page, '#costs tbody tr', '/cart')
    assert.doesNotMatch(await page.textContent('body'), /secret/)
    assert.ok(await page.evaluate('[document.documentElement, document.querySelector("#live-panel .scroll")].every(it => it.scrollWidth <= it.clientWidth)'))
    if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `live-${width}.png`), fullPage: true })
  })
}

test('a filter applies at once, a wrong one or a wrong token is explained, and Stop stops', async t => {
  const edge = await startEdge()
  const page = await openStatus(t, browser, edge.admin)
  const hasWatchers = count => until(`${count} watch`, async () => (await (await fetch(`${edge.admin}/metrics`)).text()).includes(`tail_watchers ${count}\n`))
  await watch(page, 'wrong')
  await shows(page, '#live-state', "the token is not this edge's")
  await page.fill('#watch [name=status]', '5')
  await watch(page)
  await shows(page, '#live-state', 'is not a status')

  await page.fill('#watch [name=status]', '')
  await watch(page)
  await shows(page, '#live-state', 'Watching: 0')
  await visit(`${edge.url}/api/a`)
  await shows(page, '#live-state', 'Watching: 1')
  await page.fill('#watch [name=status]', '5xx')
  await page.press('#watch [name=status]', 'Enter')
  await shows(page, '#live-state', 'Watching: 0')
  for (const path of ['/api/a', '/api/broken']) await visit(edge.url + path)
  await shows(page, '#live tbody tr', '/api/broken')
  assert.equal(await page.locator('#live tbody tr').count(), 1)

  await page.click('#watch button')
  await shows(page, '#live-state', 'Stopped.')
  await hasWatchers(0)
})

test('the page and the command find the next process by themselves', async t => {
  const first = await startEdge()
  const { port } = new URL(first.admin)
  const page = await openStatus(t, browser, first.admin)
  const tail = await servers.forestall(`tail --admin ${port} --miss --path /api/*`, /watching/)
  await watch(page)
  await shows(page, '#live-state', 'Watching')

  first.child.kill()
  await once(first.child, 'exit')
  await shows(page, '#live-state', 'Lost the edge')
  const second = await startEdge(port)
  await shows(page, '#live-state', 'Watching')
  await until('the command is back', () => /lost the edge[^]*watching/.test(tail.log()))
  for (const path of ['/other', '/api/a?token=secret']) await visit(second.url + path)

  await shows(page, '#live tbody tr', '/api/a')
  await until('the command prints it', () => tail.output().endsWith('\n'))
  assert.match(tail.output(), /^[\d:.]+Z 200 MISS .* GET \S+\/api\/a\?token=REDACTED route="\/\*" why=not-cached upstream=http\S+ \(200, [\d.]+ms\) id=\w{32}\n$/)
})
