// What the serving process prints and logs, read as other programs read it.
//
//     FORESTALL=target/debug/forestall node --test tests/browser/messages.test.js
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { after, before, test } from 'node:test'

import { Servers, until, visit } from './servers.js'

const servers = new Servers()
const FLAGS = '--listen 0 --admin off --disk 0 --workers 1 --memory 16MiB'
let origin

before(async () => { origin = await servers.origin() })
after(() => servers.stop())

const configure = log => writeFileSync(join(servers.folder, 'edge.toml'), `log = { ${log} }\nsite = [{ origin = "${origin.url}" }]`)
const objects = text => text.split('\n').slice(0, -1).map(line => JSON.parse(line))

test('status lines and warnings are JSON with a level, and a reload changes the level', async () => {
  configure('messages = "json"')
  const { child, found: [, url], log } = await servers.forestall(`serve --config edge.toml ${FLAGS}`, /"serving \S+ on (\S+)"/)
  child.kill('SIGHUP')
  await until('it has reloaded', () => log().includes('reloaded'))
  configure('messages = "json", level = "warn", access = "reloaded.log"')
  child.kill('SIGHUP')
  await until('it has reloaded again', () => visit(url).then(() => readFileSync(join(servers.folder, 'reloaded.log')).length).catch(() => false))

  await visit(`${url}/api/broken`)
  child.kill()
  await once(child, 'close')

  const messages = objects(log())
  assert.deepEqual(messages.map(it => it.level), ['info', 'info', 'warn'])
  assert.match(messages[2].message, /the origin answered 500/)
  assert.ok(messages.every(it => Date.parse(it.time) > 0))
})

test('with the flag, an error in the file is JSON too', async () => {
  configure('format = "{nothing}"')

  const failure = await servers.forestall(`serve --config edge.toml --log-messages json ${FLAGS}`, /never/).catch(error => error)

  const [{ level, message }] = objects(failure.message)
  assert.equal(level, 'error')
  assert.match(message, /edge.toml:1[^]*\{nothing\} is not a field/)
})

test('two processes write whole lines to one log, which analyze reads by its format', async () => {
  const format = '{time}|{request_id}|{method}|{host}{target}|{status}|{bytes}|{header.user-agent}'
  const start = () => servers.forestall(`serve --origin ${origin.url} ${FLAGS} --access-log both.log --log-format ${format}`, /serving \S+ on (\S+)\n/)
  const edges = [await start(), await start()]

  await Promise.all(edges.map(async ({ child, found: [, url] }) => {
    for (let count = 0; count < 100; count++) await visit(`${url}/${count % 10}`, { headers: { 'user-agent': 'a|b '.repeat(500) } })
    child.kill()
    await once(child, 'exit')
  }))

  const report = await servers.finish(`analyze both.log --json --ignore-host --log-format ${format}`)
  assert.match(report, /"requests": 200\b/)
  assert.match(report, /"unique": 10\b/)
})
