// Runs the public HTTP cache suite against an edge with default settings.
//
//     node run.js FORESTALL             fails if a test in passing.txt does not pass
//     node run.js FORESTALL --update    rewrites passing.txt
//     node run.js FORESTALL --suite DIR only reports, on another copy of the suite
//     node run.js FORESTALL --rfc       only reports, with all that RFC 9111 permits switched on
import { execFile, spawn } from 'node:child_process'
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import { fileURLToPath, pathToFileURL } from 'node:url'
import { parseArgs, promisify } from 'node:util'

const FULL_PERMISSION = 'share_credentialed = true\nguess_ttl = true\nstatus_ttl = { 400 = "1h" }\n'

const here = fileURLToPath(new URL('.', import.meta.url))
const passingFile = join(here, 'passing.txt')
const { values: options, positionals: [binary] } = parseArgs({
  options: { update: { type: 'boolean' }, suite: { type: 'string' }, rfc: { type: 'boolean' } },
  allowPositionals: true
})
const suite = resolve(options.suite ?? join(here, 'node_modules/http-cache-tests'))
const engine = existsSync(join(suite, 'test-engine')) ? join(suite, 'test-engine') : suite

/** Starts a server, and waits for it to print its URL. */
function start (children, command, args, env) {
  const stdio = ['ignore', 'ignore', 'pipe']
  const child = spawn(command, args, { cwd: suite, env: { ...process.env, ...env }, stdio })
  children.push(child)
  return new Promise((resolve, reject) => {
    let said = ''
    child.stderr.on('data', data => {
      said += data
      const url = said.match(/ on (http:\S+)\n/)
      if (url) resolve(url[1])
    })
    child.on('error', reject)
    child.on('exit', () => reject(new Error(`${command} ended early:\n${said}`)))
  })
}

async function runSuite () {
  const children = []
  const scratch = mkdtempSync(join(tmpdir(), 'http-cache-'))
  try {
    const server = ['--require', join(here, 'loopback.cjs'), join(engine, 'server/server.mjs')]
    const origin = await start(children, process.execPath, server, {
      npm_config_protocol: 'http', npm_config_port: '0', npm_config_pidfile: join(scratch, 'pid')
    })
    const config = join(scratch, 'rfc.toml')
    writeFileSync(config, `[[site]]\n[[site.route]]\npath = "/*"\norigin = "${origin}"\n${FULL_PERMISSION}`)
    const source = options.rfc ? ['--config', config] : ['--origin', origin]
    const serve = ['serve', ...source, '--listen', '127.0.0.1:0', '--admin', 'off']
    serve.push('--cache-dir', join(scratch, 'cache'))
    const edge = await start(children, resolve(binary), serve)
    const env = { ...process.env, npm_config_base: edge, npm_package_config_id: '' }
    const client = ['--no-warnings', join(engine, 'cli.mjs')]
    const { stdout } = await promisify(execFile)(process.execPath, client, { env, timeout: 300_000 })
    return JSON.parse(stdout)
  } finally {
    children.forEach(child => child.kill('SIGKILL'))
    rmSync(scratch, { recursive: true, maxRetries: 5 })
  }
}

async function readTests () {
  const load = async name => (await import(pathToFileURL(join(suite, 'tests', name)))).default
  const groups = [...await load('index.mjs')]
  if (engine === suite) groups.push(await load('surrogate-control.mjs'))
  return new Map(groups.flatMap(group => group.tests).map(test => [test.id, test]))
}

/** Prints the score, and returns the tests that pass. As in the suite's own report, a test passes
 * only if those that it depends on do. */
function score (tests, results) {
  const passes = id => results[id] === true && (tests.get(id).depends_on ?? []).every(passes)
  const passed = []
  for (const kind of ['required', 'optimal']) {
    const ids = [...tests.values()]
      .filter(test => (test.kind ?? 'required') === kind && !test.browser_only)
      .map(test => test.id)
    console.log(`${kind}: ${ids.filter(passes).length} of ${ids.length}`)
    for (const id of ids.filter(id => !passes(id))) {
      const why = results[id] === true ? 'depends on one that fails' : results[id]?.[1]
      console.log(`  ${id}: ${why}`)
    }
    passed.push(...ids.filter(passes))
  }
  return passed.sort()
}

const passed = score(await readTests(), await runSuite())
if (options.update) {
  writeFileSync(passingFile, passed.join('\n') + '\n')
} else if (!options.suite && !options.rfc) {
  const lost = readFileSync(passingFile, 'utf8').split('\n').filter(id => id && !passed.includes(id))
  if (lost.length > 0) {
    console.error(`these passed before, and no longer do: ${lost.join(', ')}`)
    process.exitCode = 1
  }
}
