// An edge with one of everything that it reports on, and the servers around it, all on loopback.
import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'

export const TOKEN = 'a-token-for-tests'
export const ROOT = fileURLToPath(new URL('../..', import.meta.url))
/** Generous, since it is only ever waited out by a failing test. */
export const PATIENCE_MS = 60_000

const forestall = resolve(process.env.FORESTALL ?? 'target/debug/forestall')

export async function until (what, holds) {
  for (const deadline = Date.now() + PATIENCE_MS; !await holds(); await sleep(20)) {
    if (Date.now() > deadline) throw new Error(`it never came about that ${what}`)
  }
}

/** Fetches a URL to the end of its body. */
export async function visit (url, options) {
  const response = await fetch(url, options)
  await response.arrayBuffer()
  return response
}

export class Servers {
  folder = mkdtempSync(join(tmpdir(), 'forestall-status-'))
  #children = []
  #sites = []

  /** Starts everything but the edges. */
  async start () {
    mkdirSync(join(this.folder, 'site'))
    writeFileSync(join(this.folder, 'site/index.html'), 'Hello')
    writeFileSync(join(this.folder, 'ids'), '1\n2\n')
    execFileSync(join(ROOT, 'scripts/make-certificate'), [this.folder])
    this.origins = [await this.origin(), await this.origin()]
    this.nats = await this.run('nats-server', '-a 127.0.0.1 -p -1 -js -sd nats', /client connections on (\S+)\n/)
    this.publisher = await this.run(forestall, 'ids publish products --source ids --key int --rate 1e-9 --listen 0', / on (http:\/\/[\d.:]+)\D/)
  }

  /** Its pages can be cached, but `/api/broken` is a 500, and `/api/wait/N` takes N milliseconds. */
  origin () {
    return this.site(async (request, response) => {
      if (request.url === '/api/broken') return response.writeHead(500).end('Broken')
      await sleep(Number(/^\/api\/wait\/(\d+)$/.exec(request.url)?.[1] ?? 0))
      response.writeHead(200, { 'cache-control': 'max-age=600', 'cache-tag': 'all' }).end('A page')
    })
  }

  /** A web server of the test's own. */
  async site (answer) {
    const server = createServer(answer).listen(0, '127.0.0.1')
    this.#sites.push(server)
    await once(server, 'listening')
    return { server, url: `http://127.0.0.1:${server.address().port}` }
  }

  /** An edge that has caught up with its fleet and its ids. */
  async edge (name, maxLag = '30s') {
    const origins = JSON.stringify(this.origins.map(it => it.url))
    const file = join(this.folder, `${name}.toml`)
    writeFileSync(file, `
      listen = "127.0.0.1:0"
      tls = { listen = "127.0.0.1:0", redirect = false, certificate = [{ chain = "server.pem", key = "server.key" }] }
      headers.strip = ["x-internal-*"]
      fleet = { nats = "${this.nats.found[1]}", edge = "${name}", max_lag = "${maxLag}" }
      ids.products = { url = "${this.publisher.found[1]}/sets/products", mode = "enforce" }
      [[site]]
      route = [
        { path = "/api/products/{id}", origin = ${origins}, ids = "products" },
        { path = "/api/*", origin = ${origins} },
        { path = "/*", dir = "site" },
      ]`)
    const { child, found: [, url, admin] } = await this.serve(`--config ${name}.toml --disk 64MiB --cache-dir ${name}`)
    const metrics = () => fetch(`${admin}/metrics`).then(response => response.text())
    await until('the edge is ready', async () => /filters_unavailable 0[^]*fleet_current 1/.test(await metrics()))
    return { child, url, admin, file }
  }

  serve (flags, adminPort = 0) {
    return this.run(forestall, `serve ${flags} --admin ${adminPort} --workers 1 --memory 16MiB`, /serving .* on (http:\S+)\n[^]*admin.* on (http:\S+)\n/)
  }

  forestall (line, ready) {
    return this.run(forestall, line, ready)
  }

  /** Runs a command to its end, and gives its output. */
  finish (line) {
    return execFileSync(forestall, line.split(' '), { cwd: this.folder }).toString()
  }

  async stop () {
    const running = this.#children.filter(child => child.kill('SIGKILL'))
    await Promise.all(running.map(child => once(child, 'exit')))
    this.#sites.forEach(server => server.close().closeAllConnections())
    rmSync(this.folder, { recursive: true })
  }

  /** Starts a program, and waits until its log matches `ready`. */
  async run (program, line, ready) {
    const env = { PATH: process.env.PATH, HOME: this.folder, FORESTALL_TOKEN: TOKEN }
    const child = spawn(program, line.split(' '), { cwd: this.folder, env, stdio: ['ignore', 'pipe', 'pipe'] })
    this.#children.push(child)
    let log = ''
    let output = ''
    child.stdout.on('data', text => { output += text })
    child.stderr.on('data', text => { log += text })
    await until(`${program} has started`, () => {
      if (child.exitCode !== null) throw new Error(log)
      return ready.test(log)
    })
    return { child, found: ready.exec(log), log: () => log, output: () => output }
  }
}
