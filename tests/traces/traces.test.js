// An edge and a traced Python origin send their spans to the OpenTelemetry Collector's receiver.
//
//     make test-traces
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { after, before, test } from 'node:test'

import { ROOT, Servers, until } from '../browser/servers.js'

const KINDS = { server: 2, client: 3 }
const ERROR = 2
const servers = new Servers()
let collector, edge

before(async () => {
  // The receiver does not say which port it took, so it is given one that was free just now.
  const { server, url } = await servers.site(() => {})
  await once(server.close(), 'close')
  collector = await servers.run(join(process.env.TOOLS, 'collector'), new URL(url).host, /ready\n/)
  const origin = await servers.run(join(process.env.TOOLS, 'venv/bin/python'), `${join(ROOT, 'tests/traces/origin.py')} ${url}`, /serving on (\S+)\n/)
  writeFileSync(join(servers.folder, 'edge.toml'), `
    tracing.otlp = "${url}"
    site = [{ origin = "${origin.found[1]}" }]`)
  edge = (await servers.serve('--config edge.toml --listen 0 --disk 0')).found[1]
})

after(() => servers.stop())

/** Every span that the receiver has printed, with its service, and its attributes as an object. */
function spans () {
  const values = attributes => Object.fromEntries(attributes.map(({ key, value }) => [key, Object.values(value)[0]]))
  const batches = collector.log().split('\n').slice(1, -1).flatMap(line => JSON.parse(line).resourceSpans)
  return batches.flatMap(({ resource, scopeSpans }) => scopeSpans.flatMap(scope => scope.spans).map(span =>
    ({ ...span, service: values(resource.attributes)['service.name'], attributes: values(span.attributes) })))
}

/** Waits for a trace of `count` spans whose root matches, and gives them from the root down. */
async function traceOf (isRoot, count) {
  const find = () => spans().filter(span => span.traceId === spans().find(it => !it.parentSpanId && isRoot(it.attributes))?.traceId)
  await until(`a trace has ${count} spans`, () => find().length === count)
  const chain = [find().find(span => !span.parentSpanId)]
  while (chain.length < count) chain.push(find().find(span => span.parentSpanId === chain.at(-1).spanId))
  return chain
}

test("a miss is one trace: the edge's span, its request to the origin, and the origin's span", async () => {
  const id = await (await fetch(`${edge}/page?api_key=secret`)).text()

  const [request, call, origin] = await traceOf(it => it['forestall.request_id'] === id, 3)

  assert.deepEqual([request, call, origin].map(it => [it.service, it.kind]), [['forestall', KINDS.server], ['forestall', KINDS.client], ['shop', KINDS.server]])
  assert.equal(request.name, 'GET /*')
  assert.equal(request.attributes['url.query'], 'api_key=REDACTED')
  assert.equal(request.attributes['forestall.miss_reason'], 'not-cached')
  const times = [request.startTimeUnixNano, call.startTimeUnixNano, origin.startTimeUnixNano, call.endTimeUnixNano, request.endTimeUnixNano].map(BigInt)
  assert.deepEqual(times, times.toSorted((one, other) => Number(one - other)))
})

test('a hit is one span', async () => {
  for (let count = 0; count < 2; count++) await (await fetch(`${edge}/cached`)).text()

  const [request] = await traceOf(it => it['forestall.cache_status'] === 'HIT', 1)

  assert.equal(request.attributes['url.path'], '/cached')
})

test("an origin's 500 marks the spans as failed", async () => {
  await (await fetch(`${edge}/broken`)).text()

  const trace = await traceOf(it => it['url.path'] === '/broken', 3)

  assert.deepEqual(trace.map(span => span.status.code), [ERROR, ERROR, ERROR])
})
