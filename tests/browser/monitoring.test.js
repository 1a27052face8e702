// A real Prometheus scrapes real edges with examples/monitoring. Only its intervals are shortened.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { appendFileSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { after, before, test } from 'node:test'

import { ROOT, Servers, until, visit } from './servers.js'

const servers = new Servers()
const example = name => join(ROOT, 'examples/monitoring', name)
const read = name => readFileSync(example(name), 'utf8')
const host = url => new URL(url).host
let prometheus, sound, ill

before(async () => {
  await servers.start()
  sound = await servers.edge('sound')
  ill = await servers.edge('ill', '5s')
  await visit(`${sound.url}/api/a`)

  const targets = JSON.stringify([sound.admin, ill.admin].map(host))
  const settings = read('prometheus.yml').replaceAll('15s', '500ms').replace('["127.0.0.1:8790"]', targets)
  writeFileSync(join(servers.folder, 'prometheus.yml'), settings)
  writeFileSync(join(servers.folder, 'alerts.yml'), read('alerts.yml').replaceAll(/for: \w+/g, 'for: 500ms'))
  const flags = '--config.file=prometheus.yml --storage.tsdb.path=samples --web.listen-address=127.0.0.1:0'
  const { found } = await servers.run('prometheus', flags, /^(?=[^]*ready to receive web requests)[^]*"Listening on" address=(\S+)\n/)
  prometheus = `http://${found[1]}/api/v1`
  await until('both edges are scraped', async () => (await query('rate(forestall_requests_total[1m])')).length === 2)
})

after(() => servers.stop())

async function ask (path) {
  const answer = await (await fetch(`${prometheus}/${path}`)).json()
  assert.equal(answer.status, 'success', `${path}: ${answer.error}`)
  return answer.data
}

async function query (expression) {
  const { result } = await ask(`query?${new URLSearchParams({ query: expression })}`)
  return result.map(({ metric, value }) => ({ labels: metric, value: Number(value[1]) }))
}

/** The query must give numbers, with each label that `text` shows. A busy machine can miss a scrape, so it waits. */
async function assertGivesNumbers (expression, text) {
  let series
  await until(`${expression} gives a number`, async () => {
    series = await query(expression)
    return series.length > 0 && series.every(it => Number.isFinite(it.value))
  })
  for (const [, label] of text.matchAll(/\{\{(?: \$labels\.)?(\w+) ?\}\}/g)) {
    assert.ok(series.every(it => label in it.labels), `${expression} has no label ${label}`)
  }
}

async function firing () {
  const { alerts } = await ask('alerts')
  return alerts.filter(alert => alert.state === 'firing')
}

/** Waits for an alert, and gives its summary. */
async function fires (name, labels = { instance: host(ill.admin) }) {
  const matches = alert => Object.entries({ ...labels, alertname: name }).every(([key, value]) => alert.labels[key] === value)
  let alert
  await until(`${name} fires`, async () => (alert = (await firing()).find(matches)))
  return alert.annotations.summary
}

test("promtool finds no fault in the examples, or in the edge's and the publisher's metrics", async () => {
  assert.match(execFileSync('promtool', ['check', 'config', example('prometheus.yml')]).toString(), /SUCCESS: \d+ rules found/)
  for (const server of [sound.admin, servers.publisher.found[1]]) {
    const input = await (await fetch(`${server}/metrics`)).text()
    assert.match(input, /^forestall_/m)
    assert.equal(execFileSync('promtool', ['check', 'metrics'], { input }).toString(), '')
  }
})

test('the latency alert fires for a slow origin, and its percentile is within 20%', async () => {
  await visit(`${sound.url}/api/a`)
  const began = performance.now()
  await visit(`${ill.url}/api/wait/1230`)
  const seconds = (performance.now() - began) / 1000

  assert.match(await fires('ForestallSlow'), /takes over a second/)

  const [{ value }] = await query(`histogram_quantile(0.99, rate(forestall_request_duration_seconds_bucket{instance="${host(ill.admin)}"}[5m]))`)
  assert.ok(value >= 1.23 * 0.8 && value <= seconds * 1.2, `${value} s, where the client saw ${seconds} s`)
})

test('every query of the dashboard gives a number', async () => {
  const targets = JSON.parse(read('dashboard.json')).panels.flatMap(panel => panel.targets ?? [])
  assert.ok(targets.length > 20)

  for (const { expr, legendFormat } of targets) {
    await assertGivesNumbers(expr.replaceAll('$__rate_interval', '5m').replaceAll('$instance', host(ill.admin)), legendFormat)
  }
})

test('every alert compares a number with its threshold', async () => {
  await visit(`${sound.url}/api/b`)
  await until('that is scraped', async () => (await query('rate(forestall_origin_requests_total[5m]) > 0')).length === 2)
  const [{ rules }] = (await ask('rules')).groups
  assert.equal(rules.length, read('alerts.yml').split('- alert:').length - 1)

  for (const rule of rules) {
    const [, figure] = /^(.+) (?:==|<|>) [\d. *]+$/.exec(rule.query) ?? assert.fail(rule.query)
    await assertGivesNumbers(figure, rule.annotations.summary)
  }
})

test('errors raise alerts for the edge that has them, and no other', async () => {
  await visit(`${ill.url}/api/broken`)

  assert.match(await fires('ForestallServerErrors'), /answers 50% of requests with a 5xx/)
  assert.match(await fires('ForestallOriginErrors'), /Origins answer 50% of the requests/)
  assert.match(await fires('ForestallCertificateExpiring', {}), /expires within a week/)
  const others = (await firing()).filter(({ labels }) => labels.instance === host(sound.admin))
  // A busy machine can raise these two.
  const byLoad = ['ForestallSlow', 'ForestallEdgeDown']
  assert.deepEqual(others.map(alert => alert.labels.alertname).filter(name => !byLoad.includes(name)), [])
})

test('the alert for a failed reload ends with the next good one', async () => {
  const settings = readFileSync(ill.file)
  appendFileSync(ill.file, '\ncolour = "red"')
  ill.child.kill('SIGHUP')
  await fires('ForestallReloadFailed')

  writeFileSync(ill.file, settings)
  ill.child.kill('SIGHUP')

  await until('it ends', async () => !(await firing()).some(alert => alert.labels.alertname === 'ForestallReloadFailed'))
})

test('the death of an idle origin, of NATS and of an edge each raise an alert', async () => {
  const { server, url } = servers.origins[1]
  server.close().closeAllConnections()
  servers.nats.child.kill('SIGKILL')
  sound.child.kill('SIGKILL')

  await fires('ForestallOriginDown', { origin: url })
  await fires('ForestallFleetCutOff')
  await fires('ForestallEdgeDown', { instance: host(sound.admin) })
})
