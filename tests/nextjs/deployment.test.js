// A Next.js application that is deployed with its routes, behind a route with a deployment and an origin.
import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync, writeFileSync } from 'node:fs'
import http from 'node:http'
import { join, resolve } from 'node:path'
import { after, before, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'

import { NEXT, env, here, scratch, start, startNext, stopAll } from './servers.js'

const GUESSES = 100_000
const forestall = resolve(process.env.FORESTALL)
const run = promisify(execFile)
const agent = new http.Agent({ keepAlive: true })
const member = { cookie: 'session=ada' }
let application
let edge
let admin
let originRequests = 0

/** Counts what reaches the application, and keeps its address when it is replaced. */
const relay = http.createServer((request, response) => {
  originRequests++
  const { method, headers, url: path } = request
  request.pipe(http.request(application, { method, headers, path }, answer => {
    answer.pipe(response.writeHead(answer.statusCode, answer.headers))
  }).on('error', error => response.destroy(error)))
})

/** Sends the path as it is, which `fetch` does not. */
async function send (server, path, headers = {}, method = 'GET') {
  const request = http.request(server, { path, method, agent, headers: { host: 'shop.test', ...headers } })
  const [response] = await once(request.end(method === 'POST' ? 'a body' : undefined), 'response')
  const text = Buffer.concat(await response.toArray()).toString()
  return { status: response.statusCode, headers: response.headers, text }
}

async function storageReads () {
  const metrics = await (await fetch(`${admin}/metrics`)).text()
  return Number(/^forestall_storage_reads_total (\d+)/m.exec(metrics)[1])
}

/** The application is replaced first, and its deployment follows. */
async function release (name) {
  await run(process.execPath, [NEXT, 'build', '--no-lint'], { cwd: here, env: { ...env, RELEASE: name } })
  application = await startNext()
  await run(forestall, ['deploy', here, '--store', join(scratch, 'store'), '--site', 'shop'], { env })
}

async function assertNoLeak () {
  for (const path of ['/members', '/members/prices.txt', '/account']) {
    for (const headers of [{}, { rsc: '1' }, {}, { rsc: '1' }]) {
      assert.match((await send(edge, path, { ...headers, ...member })).text, /members only|account of ada/)
      assert.equal((await send(edge, path, headers)).status, 307)
    }
  }
  const prerendered = ['/members.html', '/members.rsc', '/server/app/members.html', '/.next/server/app/members.html']
  for (const path of [...prerendered, '/_next/server/app/members.html', '/public/members/prices.txt', '/middleware.js']) {
    const { status, text } = await send(edge, path)
    assert.ok(status !== 200 && !text.includes('members only'), path)
  }
}

before(async () => {
  await release('one')
  await once(relay.listen(0, '127.0.0.1'), 'listening')
  const config = join(scratch, 'forestall.toml')
  writeFileSync(config, `[[site]]
origin = "http://127.0.0.1:${relay.address().port}"
deployment = { store = "store", site = "shop" }
`)
  const serve = `serve --config ${config} --listen 127.0.0.1:0 --admin 127.0.0.1:0 --access-log off`
  const said = await start(forestall, serve, /( on http:\S+\n[^]* on http:\S+)\n/)
  ;[edge, admin] = said.match(/(?<= on )http:\S+/g)
})

after(async () => {
  agent.destroy()
  relay.close().closeAllConnections()
  await stopAll()
})

test('every page and API route answers as it does directly', async () => {
  const build = readFileSync(join(here, '.next/BUILD_ID'), 'utf8')
  const pages = [
    '/', '/login', '/login/', '/release', '/members', '/account', '/account.json', '/vault', '/blog/caf%C3%A9', '/blog/a.js',
    '/blog/a%2Fb?c=d', '/docs/a/b/c', '/legacy/7', `/_next/data/${build}/legacy/7.json`, '/welcome', '/WELCOME', '/posts/7',
    '/old-blog/a', '/members/prices.txt', '/login.html'
  ]
  const requests = pages.flatMap(path => [{}, { rsc: '1' }, member, { ...member, rsc: '1' }].map(headers => [path, headers]))
  for (const method of ['GET', 'HEAD', 'POST', 'DELETE']) {
    requests.push(['/api/items/7', {}, method], ['/api/hello', {}, method])
  }
  const essence = ({ status, headers, text }) => ({
    status,
    location: headers.location,
    type: headers['content-type'],
    // A streamed page's chunks come in any order, and a streamed RSC payload has random keys.
    text: text.match(/<h1>.*?<\/h1>|"h1",null,\{.*?\}/g) ?? text.replace(/"[\w-]{21,22}"/g, '')
  })

  for (const request of requests) {
    const direct = essence(await send(application, ...request))
    for (let round = 0; round < 3; round++) {
      assert.deepEqual(essence(await send(edge, ...request)), direct, JSON.stringify(request))
    }
  }
})

test('public files and assets come from the deployment, and assets are immutable', async () => {
  const assets = new Set((await send(edge, '/')).text.match(/\/_next\/static\/[\w./-]+\.(?:js|css)/g))
  assert.ok(assets.size >= 5)
  const countBefore = originRequests

  for (const path of [...assets, '/robots.txt']) {
    const served = await send(edge, path)
    assert.equal(served.text, (await send(application, path)).text)
    assert.equal(served.headers['cache-control'].includes('immutable'), assets.has(path))
  }
  assert.equal(originRequests, countBefore)
})

test('no stranger gets a member\'s page', assertNoLeak)

test('100,000 guesses cause at most 20 requests to the application and 10 storage reads', async context => {
  const shapes = ['/wp-admin/N.php', '/N/', '/api/N', '/blog/N/edit', '/assets/N.js', '/.git/N', '/login/N', '/N//a\\b', '/..%2fN']
  const requestsBefore = originRequests
  const readsBefore = await storageReads()
  let sent = 0

  await Promise.all(Array.from({ length: 16 }, async () => {
    while (sent < GUESSES) {
      const path = shapes[sent % shapes.length].replace('N', `guess${sent++}`)
      assert.ok([404, 308].includes((await send(edge, path)).status), path)
    }
  }))

  const requests = originRequests - requestsBefore
  const reads = await storageReads() - readsBefore
  context.diagnostic(`${requests} requests to the application, and ${reads} storage reads`)
  assert.ok(requests <= 20 && reads <= 10)
})

test('after a redeploy no old page is served, and no stranger gets a member\'s page', async () => {
  const variants = [{}, { rsc: '1' }]
  for (const headers of variants) {
    await send(edge, '/release', headers)
    const cached = await send(edge, '/release', headers)
    assert.match(cached.text, /Release one/)
    assert.match(cached.headers['cache-status'], /; hit/)
  }

  await release('two')
  // A deployment is live on every edge within two seconds.
  await sleep(2000)

  for (const headers of variants) assert.match((await send(edge, '/release', headers)).text, /Release two/)
  await assertNoLeak()
})
