import assert from 'node:assert/strict'
import { mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { test } from 'node:test'

import { Filter } from '../src/index.js'
import { buildPathFilter } from '../src/paths/index.js'
import { CLIENT, FORESTALL, newFolder, readJson, run } from './support/index.js'

const cases = readJson<{ files: string[], links: Record<string, string> }>('crates/edge/tests/edge/paths.json')

/** Makes `site` in a new folder, and returns that folder. */
function makeSite (files: string[], links: Record<string, string> = {}): string {
  const site = join(newFolder(), 'site')
  mkdirSync(site)
  for (const name of files) {
    mkdirSync(dirname(join(site, name)), { recursive: true })
    writeFileSync(join(site, name), '')
  }
  for (const [name, target] of Object.entries(links)) symlinkSync(target, join(site, name))
  return dirname(site)
}

function command (cwd: string, ...args: string[]): ReturnType<typeof run> {
  return run(process.execPath, [join(CLIENT, 'build/src/paths/command.js'), ...args], { cwd })
}

/** Deploys the site, and builds its filter with the seed that the deploy drew. */
async function assertSameAsDeploy (cwd: string, ...flags: string[]): Promise<string> {
  const { stdout } = await run(FORESTALL, ['deploy', 'site', '--store', 'store', '--site', 'a', '--json', ...flags], { cwd })
  const deployed = readFileSync(join(cwd, `store/a/deployments/${(JSON.parse(stdout) as { id: string }).id}.filter`))
  const { seed } = await Filter.fromBytes(deployed)
  const { stderr } = await command(cwd, 'site', '-o', 'out/site.filter', '--seed', String(seed), ...flags)
  assert.equal(readFileSync(join(cwd, 'out/site.filter'), 'utf8'), deployed.toString())
  assert.deepEqual(readdirSync(join(cwd, 'out')), ['site.filter'])
  return stderr
}

test("the filter of the path rules' site is deploy's, byte for byte", async () => {
  const warnings = await assertSameAsDeploy(makeSite([...cases.files, '../outside.txt'], cases.links))
  for (const warning of [/self is left out: .* ancestor/, /dangling.html is left out: it leads nowhere/, /out.txt is left out: .* out of the folder/]) {
    assert.match(warnings, warning)
  }
})

test('so is that of a site with rules, tangled links, a pipe and names that are not UTF-8', async () => {
  const files = ['_redirects', '_headers', 'a/_headers', 'a/x', 'b/\u212a;\u037e', '\ufeffmark', '.hidden/x', '.git/config', 'a/.well-known/x', '../shared/é/y', '../shared/.z', '../site2/x']
  const links = { 'a/to-b': '../b', 'b/to-a': '../a', through: '.hidden/x', dotted: '.hidden', secret: '.git/config', loop: 'loop', up: '..', more: '../shared', z: '../shared/.z', twin: '../site2' }
  const cwd = makeSite(files, links)
  await run('mkfifo', [join(cwd, 'site/pipe')])
  if (process.platform === 'linux') {
    for (const name of ['caf\xe9', 'e\xcc\x81\xffe\xcc\x81', '\xed\xa0\x80\xe2\x84\xaa\xe2\x84']) {
      writeFileSync(Buffer.concat([Buffer.from(`${cwd}/site/a/`), Buffer.from(name, 'latin1')]), '')
    }
  }
  assert.match(await assertSameAsDeploy(cwd), /the paths in _redirects are not in the filter/)
  await assertSameAsDeploy(cwd, '--allow-link', 'shared')
})

test('so is that of a site above the smallest size, and of an empty one', async () => {
  await assertSameAsDeploy(makeSite(Array.from({ length: 1200 }, (_, index) => `${index % 7}/${index}.html`)))
  await assertSameAsDeploy(makeSite([]), '--force')
})

test('each build has a seed of its own', async () => {
  const site = join(makeSite(['index.html']), 'site')
  const [first, second] = [await buildPathFilter(site), await buildPathFilter(site)]
  assert.notEqual(first.filter.seed, second.filter.seed)
  assert.ok(first.filter.mayContain('/index.html') && first.files === 1)
})

test('a failed build leaves the old filter, and says why', async () => {
  const cwd = makeSite(['index.html', '../empty/.keep', '../old'])
  await Promise.all([
    assert.rejects(command(cwd, 'empty', '-o', 'old'), { code: 1, stderr: /has no files/ }),
    assert.rejects(command(cwd, 'dist', '-o', 'old'), { code: 1, stderr: /dist is not a folder/ }),
    assert.rejects(command(cwd, 'site', '-o', 'site/new/paths.filter'), { code: 1, stderr: /would be served/ }),
    assert.rejects(command(cwd, 'site', '-o', 'old', '--seed', '1e3'), { code: 2, stderr: /--seed takes/ }),
    assert.rejects(command(cwd, 'site'), { code: 2, stderr: /--output/ })
  ])
  assert.equal(readFileSync(join(cwd, 'old'), 'utf8'), '')
  assert.equal((await command(cwd, 'site', '-o', 'site/.filter')).stdout, 'site/.filter: 1 path\n')
})
