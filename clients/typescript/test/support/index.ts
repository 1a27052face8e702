import { execFile, type ExecFileOptions } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { createServer, type RequestListener } from 'node:http'
import type { AddressInfo } from 'node:net'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import type { TestContext } from 'node:test'
import { setTimeout } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'

/** The client's folder, as seen from `build/test/support`. */
export const CLIENT = fileURLToPath(new URL('../../..', import.meta.url))
export const ROOT = resolve(CLIENT, '../..')
export const FORESTALL = resolve(process.env.FORESTALL ?? join(ROOT, 'target/debug/forestall'))
/** Only a broken test waits this long. */
export const PATIENCE_MS = 120_000

const scratch = mkdtempSync(join(tmpdir(), 'forestall-typescript-'))
process.on('exit', () => rmSync(scratch, { recursive: true, force: true }))

export function newFolder (): string {
  return mkdtempSync(join(scratch, 'test-'))
}

export function readJson<T> (path: string): T {
  return JSON.parse(readFileSync(join(ROOT, path), 'utf8')) as T
}

export function utf8 (text: string): Uint8Array<ArrayBuffer> {
  return new TextEncoder().encode(text)
}

export function run (command: string, args: string[], options: ExecFileOptions = {}): Promise<{ stdout: string, stderr: string }> {
  return promisify(execFile)(command, args, { timeout: 5 * PATIENCE_MS, ...options, encoding: 'utf8' })
}

export async function until (what: string, holds: () => unknown): Promise<void> {
  const start = performance.now()
  while (!await holds()) {
    if (performance.now() - start > PATIENCE_MS) throw new Error(`gave up waiting until ${what}`)
    await setTimeout(10)
  }
}

/** Serves on a free loopback port until the test ends, and returns the origin. */
export async function serve (t: TestContext, listener: RequestListener): Promise<string> {
  const server = createServer(listener).listen(0, '127.0.0.1')
  t.after(() => server.close().closeAllConnections())
  await once(server, 'listening')
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`
}
