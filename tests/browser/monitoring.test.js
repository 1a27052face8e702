// Holds examples/monitoring to a running edge, and to Prometheus's own checks.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { after, before, test } from 'node:test'

import { Metrics } from '../../crates/edge/src/admin/page/metrics.js'
import { ROOT, Servers } from './servers.js'

const servers = new Servers()
const example = name => join(ROOT, 'examples/monitoring', name)
const promtool = (...args) => execFileSync('promtool', args, { encoding: 'utf8' })
const { panels } = JSON.parse(readFileSync(example('dashboard.json'), 'utf8'))
const queries = panels.flatMap(panel => panel.targets ?? [])

before(() => servers.start())
after(() => servers.stop())

test('every metric that the dashboard and the rules name exists, with the labels that they show', async () => {
  const edge = await servers.edge('paris')
  const metrics = Metrics.parse(await edge.metrics(), 0)
  const rules = readFileSync(example('alerts.yml'), 'utf8').split('- alert:').slice(1)
  const uses = [...rules, ...queries.map(({ expr, legendFormat }) => `${expr} ${legendFormat}`)]
  assert.ok(rules.length > 10 && queries.length > 20)

  for (const use of uses) {
    const labels = [...use.matchAll(/\{\{(?: \$labels\.)?(\w+) ?\}\}/g)].map(([, label]) => label).filter(label => label !== 'instance')
    for (const [, name] of use.matchAll(/forestall_(\w+)/g)) {
      assert.ok(metrics.each(name).some(sample => labels.every(label => label in sample.labels)), `no ${name} with [${labels}]`)
    }
  }
})

test("promtool takes the settings, the rules and the dashboard's queries", () => {
  const rules = queries.map(({ expr }, at) => ({ record: `query${at}`, expr: expr.replaceAll('$__rate_interval', '1m') }))
  const file = join(servers.folder, 'queries.yml')
  writeFileSync(file, JSON.stringify({ groups: [{ name: 'dashboard', rules }] }))

  assert.match(promtool('check', 'config', example('prometheus.yml')), /SUCCESS: \d+ rules found/)
  assert.match(promtool('check', 'rules', file), new RegExp(`SUCCESS: ${queries.length} rules found`))
  assert.match(promtool('test', 'rules', join(ROOT, 'tests/browser/alerts.test.yml')), /SUCCESS/)
})
