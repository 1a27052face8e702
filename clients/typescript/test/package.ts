// Packs the client, installs it into an empty project outside the checkout, and runs the README's examples.

import assert from 'node:assert/strict'
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { CLIENT, newFolder, run, serve } from './support/index.js'
import { publish, TOKEN } from './support/publisher.js'

const readme = readFileSync(join(CLIENT, 'README.md'), 'utf8')
const examples = [...readme.matchAll(/^```js\n(.*?)^```/gms)].map(match => match[1]!)
const cwd = newFolder()

await run('npm', ['pack', '--pack-destination', cwd], { cwd: CLIENT })
const [tarball] = readdirSync(cwd)
writeFileSync(join(cwd, 'package.json'), '{"private":true,"type":"module"}')
await run('npm', ['install', '--prefer-offline', '--no-audit', '--no-fund', `./${tarball}`], { cwd })
mkdirSync(join(cwd, 'dist'))
writeFileSync(join(cwd, 'dist/index.html'), '')

test("the README's examples print what their comments say", async t => {
  // A reader's claim must outlast a slow machine, but a new publisher keeps writers waiting for a lease.
  const [forReaders, forWriters] = [await publish(t), await publish(t, { lease: '100ms' })]
  const api = await serve(t, (_, response) => response.end())
  assert.equal(examples.length, 4)
  for (const example of examples) {
    const { url } = example.includes('IdWriter') ? forWriters : forReaders
    writeFileSync(join(cwd, 'example.js'), example.replaceAll('http://127.0.0.1:7070/sets/products', url).replaceAll('http://127.0.0.1:3000', api))
    const { stdout } = await run(process.execPath, ['example.js'], { cwd, env: { FORESTALL_TOKEN: TOKEN } })
    assert.equal(stdout, [...example.matchAll(/console\.log\(.*\) +\/\/ (.*\n)/g)].map(match => match[1]).join(''))
  }
})

test("they pass a strict type check against the package's declarations", async () => {
  const files = examples.map((example, index) => {
    writeFileSync(join(cwd, `example${index}.ts`), example)
    return `example${index}.ts`
  })
  const types = ['--typeRoots', join(CLIENT, 'node_modules/@types'), '--types', 'node', '--skipLibCheck']
  await run(join(CLIENT, 'node_modules/.bin/tsc'), ['--noEmit', '--strict', '--module', 'nodenext', '--lib', 'es2022', ...types, ...files], { cwd })
})

test("the README's command is installed", async () => {
  const { stdout } = await run('sh', ['-c', /^npx (forestall-paths .*)$/m.exec(readme)![1]!], { cwd, env: { PATH: `${cwd}/node_modules/.bin:${process.env.PATH}` } })
  assert.equal(stdout, 'site.filter: 1 path\n')
  assert.match((await run('node_modules/.bin/forestall-paths', ['--version'], { cwd })).stdout, /^forestall-paths \d+\.\d+\.\d+\n$/)
})
