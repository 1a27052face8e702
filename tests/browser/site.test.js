// Loads a site through the edge in Chromium, over HTTP/2, and holds a WebSocket through a reload.
//
//     FORESTALL=target/debug/forestall node --test tests/browser/site.test.js
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { createHash } from 'node:crypto'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { after, before, test } from 'node:test'

import { launch } from './chromium.js'
import { PATIENCE_MS, ROOT, Servers, until } from './servers.js'

const servers = new Servers()
let browser, edge, page

/** RFC 6455, for short text frames: answers each in upper case. */
function shout (request, socket) {
  const accept = createHash('sha1').update(`${request.headers['sec-websocket-key']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`).digest('base64')
  socket.write(`HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`)
  socket.on('error', () => {}).on('end', () => socket.end()).on('data', frame => {
    const text = frame.subarray(6).map((byte, at) => byte ^ frame[2 + at % 4]).toString().toUpperCase()
    if (frame[0] === 0x81) socket.write(Buffer.concat([Buffer.of(0x81, text.length), Buffer.from(text)]))
  })
}

before(async () => {
  execFileSync(join(ROOT, 'scripts/make-certificate'), [servers.folder])
  const { server, url } = await servers.site((_, response) => {
    response.writeHead(200, { 'content-type': 'text/event-stream' }).write('data: the first of many\n\n')
  })
  server.on('upgrade', shout)
  writeFileSync(join(servers.folder, 'edge.toml'), `
    listen = "127.0.0.1:0"
    tls = { listen = "127.0.0.1:0", certificate = [{ chain = "server.pem", key = "server.key" }] }
    [[site]]
    route = [{ path = "/*", dir = ${JSON.stringify(join(ROOT, 'examples/site'))}, origin = "${url}" }]`)
  const { child, found: [, plain, admin] } = await servers.serve('--config edge.toml --disk 0')
  edge = { child, metrics: () => fetch(`${admin}/metrics`).then(response => response.text()) }

  browser = await launch()
  page = await browser.newPage({ ignoreHTTPSErrors: true })
  page.setDefaultTimeout(PATIENCE_MS)
  await page.goto(plain)
})

after(async () => {
  await browser?.close()
  await servers.stop()
})

test('the plain port leads to HTTPS, and the page and its assets come over HTTP/2', async () => {
  const loaded = await page.evaluate(() => ['navigation', 'resource']
    .flatMap(type => performance.getEntriesByType(type))
    .filter(entry => !entry.name.endsWith('favicon.ico'))
    .map(entry => `${entry.nextHopProtocol} ${entry.responseStatus}`))

  assert.match(page.url(), /^https:/)
  assert.ok(loaded.length > 1, 'the example has a style sheet')
  assert.deepEqual(new Set(loaded), new Set(['h2 200']))
})

test('an event arrives while its stream is still open', async () => {
  const first = await page.evaluate(() => new Promise((resolve, reject) => {
    Object.assign(new EventSource('/events'), { onmessage: event => resolve(event.data), onerror: reject })
  }))

  assert.equal(first, 'the first of many')
})

test('a WebSocket is held through a reload', async () => {
  const socket = await page.evaluateHandle(() => new Promise((resolve, reject) => {
    const socket = Object.assign(new WebSocket(`wss://${location.host}/chat`), { onopen: () => resolve(socket), onerror: reject })
  }))
  const say = text => socket.evaluate((socket, text) => new Promise((resolve, reject) => {
    Object.assign(socket, { onmessage: event => resolve(event.data), onclose: reject }).send(text)
  }), text)

  assert.equal(await say('before'), 'BEFORE')
  edge.child.kill('SIGHUP')
  await until('it has reloaded', async () => /reloads_total 1/.test(await edge.metrics()))
  assert.equal(await say('after'), 'AFTER')
  assert.match(await edge.metrics(), /websockets_total 1/)
})
